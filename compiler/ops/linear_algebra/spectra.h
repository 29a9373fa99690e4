// Singular values and symmetric eigenvalues, and what follows from them. A matrix that is not finite fails
// the call.
#pragma once

#include "compiler/ops/linear_algebra/matrices.h"

namespace ingot {

Tensor singular_values(Tensor x);  // Descending.

// U, the singular values and V. With `is_full`, both are square.
Tensors singular_decomposition(Tensor x, bool is_full);

Tensor from_lower_triangle(Tensor x);  // The symmetric matrix that has it.

// The eigenvalues, ascending, and then the eigenvectors as columns.
Tensors symmetric_eigensystem(Tensor x, bool wants_vectors);

// A singular value counts if it is above both. They broadcast with the batch.
struct Cutoff {
  Tensor absolute, relative;
};
Tensor matrix_rank(Tensor x, const Cutoff& cutoff);
Tensor pseudo_inverse(Tensor x, const Cutoff& cutoff);

}  // namespace ingot
