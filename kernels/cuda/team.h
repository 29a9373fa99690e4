// A team is the threads that share a reduction: part of a warp, some warps of a block, or several blocks.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/shared.h"

namespace ingot::cuda {

template <class T>
INGOT_INLINE T exchange(T value, int lane_mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), lane_mask));
  } else {
    return __shfl_xor_sync(~0U, value, lane_mask);
  }
}

// All blocks wait for each other, and then see each other's writes. The launch must be cooperative.
INGOT_INLINE void grid_barrier(Signals* signals) {
  __syncthreads();
  if (threadIdx.x == 0) {
    volatile u32* generation = &signals->generation;
    const u32 before = *generation;
    __threadfence();
    if (atomicInc(&signals->arrived, gridDim.x - 1) == gridDim.x - 1) {
      __threadfence();
      *generation = before + 1;
    }
    while (*generation == before) {
    }
    __threadfence();
  }
  __syncthreads();
}

template <int bytes>
INGOT_INLINE void* shared_area() {
  __shared__ __align__(8) char area[bytes];
  return area;
}

// Rows of a warp's values. A kernel has one area for each size of element, whatever its reducers and types: a
// single one would cost small elements occupancy. Sizes double, so all take less than twice the largest.
template <class T, int rows>
INGOT_INLINE auto shared_rows() {
  constexpr int bytes = rows * warp_size * sizeof(T);
  static_assert(2 * bytes <= 48 << 10);
  return static_cast<T(*)[warp_size]>(shared_area<bytes>());
}

// With `is_across`, neighbouring threads belong to neighbouring teams, which suits the columns of a matrix.
// Such a block has at most 32 teams, unless each is one thread.
template <bool is_across>
class Team {
 public:
  INGOT_INLINE Team(int width, int threads, int splits = 1, void* partials = nullptr,
                    Signals* signals = nullptr)
      : width_(width),
        teams_(static_cast<u32>(threads) >> __ffs(width) - 1),
        splits_(splits),
        partials_(static_cast<u64*>(partials)),
        signals_(signals) {}

  // Which reduction the team does. It may lie past the last.
  INGOT_INLINE i64 item() const { return static_cast<i64>(blockIdx.x / splits_) * teams_ + slot(); }
  INGOT_INLINE i64 member() const { return blockIdx.x % splits_ * width_ + local_member(); }
  INGOT_INLINE i64 size() const { return splits_ * width_; }

  // Makes the members' stores visible to each other.
  INGOT_INLINE void synchronise() const { splits_ == 1 ? __syncthreads() : grid_barrier(signals_); }

  // Gives every member the combination of all members' values. Every thread of the grid must come here.
  template <class Reducer, class T, int count>
  INGOT_INLINE void reduce(T (&values)[count], T identity) {
    reduce_in_block<Reducer>(values);
    if (splits_ == 1) return;
    // Two areas take turns, so that a fast block does not overwrite what a slow one still reads.
    const i64 block_size = teams_ * count;
    volatile T* area = reinterpret_cast<T*>(partials_ + turn_ * gridDim.x * teams_ * most_team_values);
    turn_ ^= 1;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (local_member() == 0) area[blockIdx.x * block_size + i * teams_ + slot()] = values[i];
      values[i] = identity;
    }
    grid_barrier(signals_);
    area += (blockIdx.x - blockIdx.x % splits_) * block_size + slot();
    for (u32 split = local_member(); split < splits_; split += width_) {
#pragma unroll
      for (int i = 0; i < count; ++i)
        values[i] = Reducer::combine(values[i], static_cast<T>(area[split * block_size + i * teams_]));
    }
    reduce_in_block<Reducer>(values);
  }

 private:
  INGOT_INLINE u32 slot() const {
    return is_across ? threadIdx.x & teams_ - 1 : threadIdx.x >> __ffs(width_) - 1;
  }
  INGOT_INLINE u32 local_member() const {
    return is_across ? threadIdx.x >> __ffs(teams_) - 1 : threadIdx.x & width_ - 1;
  }

  // Among the lanes of a warp that differ only in the bits from `first` on and below `end`.
  template <class Reducer, class T, int count>
  INGOT_INLINE static void combine_lanes(T (&values)[count], u32 first, u32 end) {
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      if (distance < first || distance >= end) continue;
#pragma unroll
      for (int i = 0; i < count; ++i) values[i] = Reducer::combine(values[i], exchange(values[i], distance));
    }
  }

  template <class Reducer, class T, int count>
  INGOT_INLINE void reduce_in_block(T (&values)[count]) const {
    const u32 step = is_across ? teams_ : 1;
    combine_lanes<Reducer>(values, step, step * width_);
    if (width_ == 1 || step * width_ <= warp_size) return;

    if constexpr (is_across) {
      combine_columns<Reducer>(values);
    } else {
      combine_warps<Reducer>(values);
    }
  }

  template <class Reducer, class T, int count>
  INGOT_INLINE void combine_warps(T (&values)[count]) const {
    const auto totals = shared_rows<T, count>();
    const u32 warp = threadIdx.x / warp_size;
    const u32 warps = width_ / warp_size;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (threadIdx.x % warp_size == 0) totals[i][warp] = values[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = totals[i][warp ^ (threadIdx.x & warps - 1)];
    combine_lanes<Reducer>(values, 1, warps);
  }

  // Each warp combines one of the values, where every thread doing all would be bound by shared memory.
  template <class Reducer, class T, int count>
  INGOT_INLINE void combine_columns(T (&values)[count]) const {
    constexpr int warps = across_threads / warp_size;
    static_assert(count <= warps);
    const auto totals = shared_rows<T, count * (1 + warps)>();
    const auto parts = reinterpret_cast<T(*)[warps][warp_size]>(totals + count);
    const u32 warp = threadIdx.x / warp_size;
    const u32 lane = threadIdx.x % warp_size;
#pragma unroll
    for (int i = 0; i < count; ++i) parts[i][warp][lane] = values[i];
    __syncthreads();
    if (warp < count) {
      T total = parts[warp][0][lane];
#pragma unroll
      for (int other = 1; other < warps; ++other) total = Reducer::combine(total, parts[warp][other][lane]);
      totals[warp][lane] = total;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = totals[i][lane];
  }

  u32 width_;   // Members in each block: a power of two.
  u32 teams_;   // In each block: a power of two.
  u32 splits_;  // Blocks in each team.
  u64* partials_;
  Signals* signals_;
  int turn_ = 0;
};

}  // namespace ingot::cuda
