// The driver's description of a strided tensor, which the host encodes and a kernel takes as a parameter.
#pragma once

#include "kernels/types.h"

namespace ingot::cuda {

struct alignas(64) TensorMap {
  u64 opaque[16];
};

}  // namespace ingot::cuda
