// The groups of operators. Each function lists the families of its group.
#pragma once

#include "compiler/frontends/aten/registry.h"

namespace ingot::aten {

void add_math_operators(Registry& registry);
void add_complex_operators(Registry& registry);
void add_fourier_transforms(Registry& registry);
void add_sparse_operators(Registry& registry);
void add_jagged_operators(Registry& registry);
void add_shape_operators(Registry& registry);
void add_assertions(Registry& registry);
void add_strided_operators(Registry& registry);

}  // namespace ingot::aten
