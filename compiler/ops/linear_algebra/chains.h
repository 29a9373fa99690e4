// Products of several matrices.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

Tensor chain_product(
    Tensors factors);  // Multiplies the cheapest neighbours first, going by the example's sizes.
Tensor matrix_power(Tensor x, int64_t exponent);

}  // namespace ingot
