// Zeroes the tables through which the blocks of a later kernel hear of each other.
#pragma once

#include "kernels/cuda/memory.h"

namespace ingot::cuda {

INGOT_INLINE void clear_vectors(uint4* vectors, i64 count) {
  begin_kernel();
  const i64 index = static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) vectors[index] = {};
}

}  // namespace ingot::cuda
