// The kernels that the runtime itself launches.
#pragma once

#include "kernels/cuda/prelude.h"

namespace ingot::cuda {

extern "C" __global__ void ingot_publish(Signals* signals, volatile Mailbox* mailbox) {
  begin_kernel();
  const u32 failed_check = signals->failed_check;
  if (failed_check != 0) {
    mailbox->shown = signals->shown;
    mailbox->failed_check = failed_check;
    __threadfence_system();
  }
  mailbox->published = ++signals->published;
}

extern "C" __global__ void ingot_store(const __grid_constant__ Words words) {
  begin_kernel();
  if (threadIdx.x < words.count) words.to[threadIdx.x] = words.values[threadIdx.x];
}

struct CopyParameters {
  Copy copy;
  const Signals* signals;
};

template <int bytes>
INGOT_INLINE void copy_vector(void* to, const void* from) {
  u32 words[4];
  load_vector<bytes>(words, from);
  store_vector<bytes>(to, words);
}

extern "C" __global__ void ingot_copy(const __grid_constant__ CopyParameters parameters) {
  begin_kernel();
  const Copy& copy = parameters.copy;
  u64 rest = static_cast<u64>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (rest >= copy.count || has_failed(parameters.signals)) return;
  char* to = copy.to;
  const char* from = copy.from;
#pragma unroll 1
  for (int axis = copy.rank - 1; axis >= 0; --axis) {
    const u64 outer = axis == 0 ? 0 : rest / copy.sizes[axis];
    const i64 position = rest - outer * copy.sizes[axis];
    to += position * copy.to_strides[axis];
    from += position * copy.from_strides[axis];
    rest = outer;
  }
  switch (copy.vector_bytes) {
    case 1: return copy_vector<1>(to, from);
    case 2: return copy_vector<2>(to, from);
    case 4: return copy_vector<4>(to, from);
    case 8: return copy_vector<8>(to, from);
    default: return copy_vector<16>(to, from);
  }
}

}  // namespace ingot::cuda
