// Gathers every operator into one table.
#include "compiler/frontends/aten/families.h"

namespace ingot::aten {

const Registry& registry() {
  static const Registry table = [] {
    Registry all;
    add_math_operators(all);
    add_shape_operators(all);
    add_complex_operators(all);
    add_fourier_transforms(all);
    add_sparse_operators(all);
    add_jagged_operators(all);
    add_assertions(all);
    add_strided_operators(all);
    return all;
  }();
  return table;
}

}  // namespace ingot::aten
