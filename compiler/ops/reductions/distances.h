// Distances between points, whose coordinates are floats along the last axis. `order` is that of the norm.
#pragma once

#include "compiler/ops/reductions/reductions.h"

namespace ingot {

Tensor last_axis_norm(Tensor x, double order, KeepDim keep = KeepDim::no);

// From each row of `x` to each of `y`, in a compute type. Where `uses_product`, the order must be 2.
Tensor distances_between(Tensor x, Tensor y, double order, Expr uses_product);

// Between a matrix's rows: the pairs above the diagonal, in row-major order.
Tensor distances_within(Tensor x, double order);

// Of equal shapes, in a compute type. Each norm counts as at least `epsilon`.
Tensor cosine_similarity(Tensor x, Tensor y, const Reduction& over, Expr epsilon);

}  // namespace ingot
