// Tensors built from copies of others. graph/compose.h has `concatenate`.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Whole copies of `x` along each axis. Spare `repeats` make leading axes.
Tensor tiled(Tensor x, const Exprs& repeats);

// Each vector as a view along its own axis of one grid. Where `is_cartesian`, the first two swap axes.
Tensors meshgrid(Tensors vectors, bool is_cartesian);

Tensor combinations(Tensor x, int64_t length, bool may_repeat);  // Of a vector's elements, one to a row.
Tensor block_diagonal(Tensors blocks);                           // Of matrices of one type.

}  // namespace ingot
