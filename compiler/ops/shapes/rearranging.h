// Copies with the elements in other places: flips, rolls, triangles, diagonals and shuffles.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

Tensor flipped(Tensor x, const Axes& axes);
Tensor rolled(Tensor x, const Exprs& shifts, const Axes& axes);  // The axes may repeat.

// Zeros the rest of each matrix. `diagonal`, the last that is kept, is column minus row.
enum class Triangle : uint8_t { lower, upper };
Tensor triangle(Tensor x, Triangle part, Expr diagonal);

// The last axis of `x` on a diagonal of square matrices of zeros. The axes are the result's.
Tensor on_diagonal(Tensor x, Expr offset, int row_axis, int column_axis);

// Between [..., channels * factor * factor, rows, columns] and [..., channels, rows * factor, columns *
// factor].
Tensor pixel_shuffle(Tensor x, Expr factor);
Tensor pixel_unshuffle(Tensor x, Expr factor);

Tensor channel_shuffle(Tensor x, Expr groups);  // Interleaves the groups of axis 1.

}  // namespace ingot
