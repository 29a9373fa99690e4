// The families of operators that make, move and select elements.
#pragma once

#include "compiler/frontends/aten/promotion.h"
#include "compiler/frontends/aten/registry.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot::aten {

void add_creation(Registry& registry);
void add_conversions(Registry& registry);
void add_views(Registry& registry);
void add_slicing(Registry& registry);
void add_joining(Registry& registry);
void add_rearranging(Registry& registry);
void add_padding(Registry& registry);
void add_indexing(Registry& registry);
void add_gather_scatter(Registry& registry);
void add_embeddings(Registry& registry);
void add_data_dependent(Registry& registry);
void add_sorting(Registry& registry);
void add_searching(Registry& registry);
void add_convolutions(Registry& registry);
void add_pooling(Registry& registry);
void add_interpolation(Registry& registry);
void add_grid_sampling(Registry& registry);
void add_detection(Registry& registry);
void add_norm_gradients(Registry& registry);

}  // namespace ingot::aten
