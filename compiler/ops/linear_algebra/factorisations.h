// LU, Cholesky and QR in LAPACK's forms. Composed, each takes one column at a time, for the whole batch at
// once.
#pragma once

#include "compiler/ops/linear_algebra/matrices.h"

namespace ingot {

struct Lu {
  Tensor factors;  // U, and below its diagonal L, whose own diagonal is 1.
  Tensor pivots;   // Step k swapped row k with this one (int64).
};
Lu lu_factor(Tensor x);

// Which row of the matrix each row of L * U is.
Tensor row_order(Tensor pivots, Expr rows);

// It reads only the lower triangle. From the first column that has no root on, the diagonal is not positive.
Tensor cholesky(Tensor x);

// For each matrix, 1 + the first position on its diagonal that is bad, or else 0 (int32).
Tensor first_failure(Tensor x, const std::function<Expr(Expr)>& is_bad);

struct Householder {
  Tensor factors;  // R, and below its diagonal the reflections' vectors, whose first element is 1.
  Tensor scales;
};
Householder householder_factor(Tensor x);

// Q * x, or its transpose times `x`.
Tensor reflected(const Householder& q, Tensor x, bool is_transposed = false);

}  // namespace ingot
