// What every generated CUDA source includes.
#pragma once

#include "kernels/cuda/math.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/shared.h"
#include "kernels/cuda/team.h"

namespace ingot::cuda {

// The first failure stands. Nobody listens for check 0.
INGOT_INLINE void fail_check(Signals* signals, u32 check, i64 shown) {
  if (check != 0 && atomicCAS(&signals->failed_check, 0U, check) == 0) signals->shown = shown;
}

// A kernel that changes state or an input asks first, so that a refused call changes nothing.
INGOT_INLINE bool has_failed(const Signals* signals) { return signals->failed_check != 0; }

}  // namespace ingot::cuda
