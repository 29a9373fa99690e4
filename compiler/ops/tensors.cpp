// The small tensor functions that most families use.
#include "compiler/ops/tensors.h"

#include <algorithm>

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"

namespace ingot {

Tensor zeros(Builder& builder, const Shape& shape, DType type) {
  return full(builder, shape, integer(0, type));
}

Tensor iota(Builder& builder, Expr count) {
  return builder.map({count}, [](const Index& i) { return i[0]; });
}

Expr only_element(Tensor x) {
  x.builder().require(x.numel() == 1, {"expected one element, but the tensor has {}", {x.numel()}});
  return x.at(Index(x.rank(), Expr(0)));
}

Tensor flattened(Tensor x) { return reshape(x, {x.numel()}); }

Tensor with_rank(Tensor x, int rank) {
  while (x.rank() < rank) x = unsqueeze(x, 0);
  return x;
}

Tensor along_axis(Tensor vector, int axis, int rank) {
  expect_rank(vector, 1, 1, "a vector argument");
  return view(vector, with(Shape(rank, 1), axis, vector.size(0)),
              [&](const Index& index) { return Index{index[axis]}; });
}

Tensor diagonal_of(Tensor x, int64_t offset, int row_axis, int column_axis) {
  expect(row_axis != column_axis, "a diagonal needs two different dimensions");
  const Expr first_row = max(-Expr(offset), 0);
  const Expr first_column = max(Expr(offset), 0);
  const Expr length = max(min(x.size(row_axis) - first_row, x.size(column_axis) - first_column), 0);
  const int low = std::min(row_axis, column_axis);
  const int high = std::max(row_axis, column_axis);
  const Shape shape = joined(without(without(x.shape(), high), low), {x.builder().simplify(length)});
  return view(x, shape, [&](const Index& i) {
    const Index spread = inserted(inserted(first_of(i, x.rank() - 2), low, 0), high, 0);
    return with(with(spread, row_axis, first_row + i.back()), column_axis, first_column + i.back());
  });
}

Tensor assigned_to(Tensor value, const Shape& shape) {
  while (value.rank() > std::ssize(shape)) {
    value.builder().require_equal(value.size(0), 1, "a spare leading size of the assigned value and 1");
    value = pick(value, 0, 0);
  }
  return broadcast_to(value, shape);
}

Tensor channels_last(Tensor x) { return move_axis(stored(move_axis(x, 1, x.rank() - 1)), x.rank() - 1, 1); }

Tensor take_along_last(Tensor x, Tensor positions) {
  return x.builder().map(positions.shape(), [&](const Index& i) {
    return x.at(with(i, x.rank() - 1, trusted(positions.at(i), x.size(-1))));
  });
}

Tensor take_at(Tensor x, int axis, Tensor positions, Negative negative) {
  const int trailing = x.rank() - axis - 1;
  const Shape shape =
      joined(joined(first_of(x.shape(), axis), positions.shape()), last_of(x.shape(), trailing));
  return x.builder().map(shape, [&](const Index& i) {
    const Expr position = positions.at(last_of(first_of(i, axis + positions.rank()), positions.rank()));
    const Index others = joined(first_of(i, axis), last_of(i, trailing));
    return x.at(inserted(others, axis, subscript(position, x.size(axis), negative)));
  });
}

}  // namespace ingot
