// The library primitives written with simpler ones, for types and shapes that a device has no kernel for.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

// Each takes the tensor that the primitive defines, and builds an equal one.
Tensor composed_matmul(Tensor result);
Tensor composed_convolution(Tensor result);

// `multiply` does its two matrix products.
Tensor composed_attention(Tensor result, const std::function<Tensor(Tensor, Tensor)>& multiply);

Tensor matmul_by_reduction(Tensor left, Tensor right);

// Whether these are batches of matrices so small that starting each product would take longer than computing
// it.
bool are_tiny_matrices(Tensor left, Tensor right);

// Whether a convolution would leave a kernel's tile of channels and filters nearly empty.
bool has_few_channels(Tensor weight);

}  // namespace ingot
