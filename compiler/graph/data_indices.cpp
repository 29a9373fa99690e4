// Subscripts and sizes that come from data.
#include "compiler/graph/compose.h"

namespace ingot {

// The arithmetic below is on int64, not `index`: the data may be anything, so no algebra may be done on it.

void check_indices(Tensor indices, Expr size, Negative negative) {
  Builder& builder = indices.builder();
  builder.require(size > 0 || indices.numel() == 0, {"a dimension of size 0 cannot be indexed"});
  const Expr limit = cast(size, DType::i64);
  const Expr lowest = cast(negative == Negative::wraps ? -size : Expr(0), DType::i64);
  const auto element = [&](const Index& index) { return cast(indices.at(index), DType::i64); };
  builder.check(indices.shape(),
                [&](const Index& index) { return lowest <= element(index) && element(index) < limit; },
                element, {"index {} is out of bounds for a dimension of size {}", {size}});
}

Expr subscript(Expr loaded, Expr size, Negative negative) {
  Expr value = cast(loaded, DType::i64);
  if (negative == Negative::wraps) value = select(value < 0, value + cast(size, DType::i64), value);
  return cast(max(min(value, cast(size - 1, DType::i64)), 0), DType::index);
}

}  // namespace ingot
