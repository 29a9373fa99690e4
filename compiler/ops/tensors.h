// The small tensor functions that most families use. graph/compose.h has those that the builder needs too.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

Tensor zeros(Builder& builder, const Shape& shape, DType type);
Tensor iota(Builder& builder, Expr count);

inline Tensor widen(Tensor x) { return cast(x, compute_type(x.dtype())); }

// The element of a one-element tensor.
Expr only_element(Tensor x);

// Views.

Tensor flattened(Tensor x);
Tensor with_rank(Tensor x, int rank);  // Adds leading axes of size 1 until it has at least `rank`.
Tensor along_axis(Tensor vector, int axis, int rank);  // Broadcasts along the other axes.
Tensor diagonal_of(Tensor x, int64_t offset, int row_axis, int column_axis);  // It becomes the last axis.

// `value` as it is assigned to a tensor of `shape`: broadcast, after losing spare leading axes.
Tensor assigned_to(Tensor value, const Shape& shape);

// `x`, stored with axis 1 innermost: one irregular position then serves a whole vector of channels.
Tensor channels_last(Tensor x);

// Reading at positions that are in bounds by construction.

Tensor take_along_last(Tensor x, Tensor positions);  // x[..., positions[...]]

// x[..., positions, ...] along `axis`. The axes of `positions` take that axis's place.
Tensor take_at(Tensor x, int axis, Tensor positions, Negative negative = Negative::refused);

}  // namespace ingot
