// Eigenvalues and singular values of float64 matrices, from simpler operations.
#pragma once

#include "compiler/ops/composites/matrix_operation.h"

namespace ingot {

// The values, and then the vectors if the operation has results for them.
Tensors eigensystem_by_rotations(const Application& application);
Tensors singular_system_by_rotations(const Application& application);

}  // namespace ingot
