// Views of part of a tensor, and splitting. Negative positions count from the back.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// No tensor is this long. A bound beyond it leaves a slice open.
constexpr int64_t endless = int64_t{1} << 60;

Tensor python_slice(Tensor x, int axis, Expr start, Expr end,
                    Expr step);  // x[start:end:step], with step > 0.

// As `pick` and `slice`, but these prove or guard their bounds.
Tensor checked_pick(Tensor x, int axis, Expr index);
Tensor checked_slice(Tensor x, int axis, Expr start, Expr length);

// A window every `step` along `axis`, with its elements along a new last axis.
Tensor windows_along(Tensor input, int axis, Expr size, Expr step);

// Splitting. The number of pieces cannot change between calls.

int64_t piece_count(Builder& builder, Expr count);

Tensors split_by_lengths(Tensor x, int axis, const Exprs& lengths);
Tensors split_every(Tensor x, int axis, Expr length);      // The last piece has the rest.
Tensors split_into_chunks(Tensor x, int axis, Expr most);  // Likewise, with the least length that serves.
Tensors split_into_sections(Tensor x, int axis, Expr sections);  // The lengths differ by at most 1.
Tensors split_at(Tensor x, int axis, const Exprs& positions);
Tensors unstacked(Tensor x, int axis);  // The pieces lose the axis.

}  // namespace ingot
