#include "compiler/targets/cpu/kernels/packing.h"

#include "compiler/graph/compose.h"
#include "kernels/cpu/packing.h"

namespace ingot::codegen::cpu {

Tensor packed(Tensor x) {
  using ingot::cpu::panel_width;
  const Shape shape = joined(with(x.shape(), 1, ceil_div(x.size(1), panel_width)), {panel_width});
  return stored(x.builder().map(shape, [&](const Index& i) {
    const Expr column = i[1] * panel_width + i.back();
    const Expr element = cast(x.at(with(without(i, x.rank()), 1, column)), DType::f32);
    return when(column < x.size(1), element, real(0, DType::f32));
  }));
}

}  // namespace ingot::codegen::cpu
