// The list of the families in shape_operators.h.
#include "compiler/frontends/aten/shape_operators.h"

#include "compiler/frontends/aten/families.h"

namespace ingot::aten {

void add_shape_operators(Registry& registry) {
  for (const auto add : {add_creation, add_conversions, add_views, add_slicing, add_joining, add_rearranging,
                         add_padding, add_indexing, add_gather_scatter, add_embeddings, add_data_dependent,
                         add_sorting, add_searching, add_convolutions, add_pooling, add_interpolation,
                         add_grid_sampling, add_detection, add_norm_gradients}) {
    add(registry);
  }
}

}  // namespace ingot::aten
