#include "compiler/targets/cuda/kernels/fragments.h"

#include "compiler/targets/cuda/kernels/alignment.h"

namespace ingot::codegen::cuda {

Tensor as_fragments(Tensor matrices, int lanes) {
  constexpr int quads = 8, members = 4;
  const int64_t vector = vector_elements(matrices.dtype());
  const Shape shape{matrices.size(0),
                    ceil_div(matrices.size(1), quads * lanes),
                    ceil_div(matrices.size(2), members * vector),
                    lanes,
                    quads * members,
                    vector};
  return matrices.builder().map(shape, [&](const Index& i) {
    Expr lane = i[3], term = i[5];
    if (is_half(matrices.dtype())) {  // Two vectors are the left operands of two instructions, for two lanes.
      lane = i[3] / 2 * 2 + i[5] / 2 % 2;
      term = i[3] % 2 * 4 + i[5] / 4 * 2 + i[5] % 2;
    }
    const Expr column = (i[1] * quads + i[4] / members) * lanes + lane;
    const Expr k = (i[2] * members + i[4] % members) * vector + term;
    return when(column < matrices.size(1) && k < matrices.size(2), matrices.at({i[0], column, k}),
                real(0, matrices.dtype()));
  });
}

}  // namespace ingot::codegen::cuda
