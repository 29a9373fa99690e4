// Describes tensors to the TMA of sm_90.
#pragma once

#include "kernels/cuda/tensor_map.h"
#include "runtime/program.h"

namespace ingot::cuda {

// Whether the kernels that were loaded are those for sm_90 itself, with its warp groups.
bool runs_warp_groups(rt::Call* call);

// Of 16-bit elements, with the axes innermost first. The first is dense.
struct BoxedTensor {
  void* data;
  i64 sizes[4];
  i64 outer_strides[3];  // In elements.
  int box_rows;          // A box is this many rows of 128 bytes, which land swizzled in shared memory.
};

bool can_map(const BoxedTensor& tensor);
bool encode_tensor_map(rt::Call* call, const BoxedTensor& tensor, TensorMap& map);

}  // namespace ingot::cuda
