// Products of vectors and matrices of any rank.
#pragma once

#include "compiler/ops/composites/matmul.h"

namespace ingot {

// As NumPy's: a vector is one row or column, and batches broadcast.
Tensor matmul(Tensor left, Tensor right, Rounding rounding = Rounding::to_operands);

// matmul(x, right) + bias, which is added before the sum is rounded.
Tensor affine(Tensor x, Tensor right, std::optional<Tensor> bias);

// The same with a weight of [outputs, inputs], or a vector.
Tensor linear(Tensor x, Tensor weight, std::optional<Tensor> bias);

}  // namespace ingot
