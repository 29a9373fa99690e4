// Weights in the order in which kernels/cuda/fragments.h loads them.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::codegen::cuda {

// `matrices` is [count, columns, depth]. A tile has 8 * `lanes` columns, and a step 64 bytes of the depth;
// zeros fill the last of each. The result is [count, tiles, steps, lanes, threads of a warp, 16 bytes].
Tensor as_fragments(Tensor matrices, int lanes);

}  // namespace ingot::codegen::cuda
