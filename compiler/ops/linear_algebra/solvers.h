// Linear systems, inverses, determinants and the matrix exponential. Batches broadcast.
#pragma once

#include "compiler/ops/linear_algebra/factorisations.h"
#include "compiler/ops/shapes/rearranging.h"

namespace ingot {

// It reads only that triangle of `a`, and with `has_unit_diagonal` not the diagonal.
Tensor solve_triangular(Tensor a, Tensor b, Triangle part, bool has_unit_diagonal = false);

// Of the factored matrix, or of its transpose.
Tensor solve_factored(const Lu& lu, Tensor b, bool is_transposed = false);

Tensor singularity(const Lu& lu);  // As `first_failure`.
void check_regular(const Lu& lu);  // A singular matrix fails the call.
Tensor inverse(Tensor x);          // Likewise.

Tensor determinant(const Lu& lu);
Tensors sign_and_log_determinant(const Lu& lu);

Tensor matrix_exponential(Tensor x);

}  // namespace ingot
