// Exchanges among the lanes of a warp. Every lane must take part.
#pragma once

#include "kernels/cuda/team.h"

namespace ingot::cuda {

INGOT_INLINE u32 lane_index() { return threadIdx.x % warp_size; }
INGOT_INLINE u32 warp_index() { return threadIdx.x / warp_size; }
INGOT_INLINE u32 warp_count() { return blockDim.x / warp_size; }

// How many of the lanes in a ballot come before this one.
INGOT_INLINE u32 count_earlier(u32 lanes) { return __popc(lanes & ~(~0U << lane_index())); }

template <class T>
using Shuffled = typename Choice<(sizeof(T) < 4), int, T>::Type;

template <class T>
INGOT_INLINE T from_lane(T value, int lane) {
  return static_cast<T>(__shfl_sync(~0U, static_cast<Shuffled<T>>(value), lane));
}

// The first `distance` lanes keep their own.
template <class T>
INGOT_INLINE T from_earlier_lane(T value, int distance) {
  return static_cast<T>(__shfl_up_sync(~0U, static_cast<Shuffled<T>>(value), distance));
}

INGOT_INLINE u32 sum_of_lanes(u32 value) { return __reduce_add_sync(~0U, value); }

INGOT_INLINE u32 sum_of_earlier_lanes(u32 value) {
  u32 sum = value;
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const u32 other = from_earlier_lane(sum, distance);
    if (lane_index() >= distance) sum += other;
  }
  return sum - value;
}

}  // namespace ingot::cuda
