#include "compiler/ops/images/windows.h"

namespace ingot {

void Slide::require_valid(Builder& builder) const {
  for (const Expr is_valid : {size > 0, stride > 0, padding >= 0, dilation > 0}) {
    builder.require(is_valid, {"a window cannot have size {}, stride {}, padding {} and dilation {}",
                               {size, stride, padding, dilation}});
  }
}

Expr Slide::count(Builder& builder, Expr length, bool rounds_up) const {
  Expr slack = 2 * padding - reach();
  if (rounds_up) slack = min(slack + stride - 1, padding - 1);
  builder.require(length + slack >= 0,
                  {"a window of {} does not fit a size of {} with padding {}", {reach(), length, padding}});
  return builder.simplify((length + slack) / stride + 1);
}

}  // namespace ingot
