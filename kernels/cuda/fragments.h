// Tensor-core products whose operands come straight from global memory, 16 bytes to a load.
//
// The order of a sum's terms is free, so a thread's 8 neighbouring elements stand in for the scattered ones
// that the instruction expects of it. The weights are packed to match, and so that each thread ends with
// neighbouring columns (see compiler/targets/cuda/kernels/fragments.h).
#pragma once

#include "kernels/cuda/memory.h"

namespace ingot::cuda {

constexpr int fragment_depth = 32;

// Lane i of a warp is member i % 4 of quad i / 4.
INGOT_INLINE u32 quad() { return threadIdx.x % warp_size / 4; }
INGOT_INLINE u32 quad_member() { return threadIdx.x % 4; }

// A thread's share of the weights for one step along the depth, for a tile of 8 * lanes columns.
template <class T, int lanes>
struct WeightFragments {
  static constexpr int vector = 16 / sizeof(T);
  static constexpr int step_size = lanes * warp_size * vector;
  Pack<T, vector> vectors[lanes];

  INGOT_INLINE void load_step(const T* packed, i64 step, bool is_present = true) {
    const T* from = packed + step * step_size + threadIdx.x % warp_size * vector;
#pragma unroll
    for (int i = 0; i < lanes; ++i)
      vectors[i] = load<vector, aligned>(from + i * warp_size * vector, Whole{is_present});
  }
};

// The sums of 8 rows by 8 * lanes columns. A thread has `lanes` columns from quad() * lanes on, of two rows
// from 2 * quad_member() on.
template <int lanes>
struct SumFragments {
  f32 values[lanes / 2][4];

  INGOT_INLINE f32 at(int row, int lane) const { return values[lane / 2][lane % 2 * 2 + row]; }

  // `left` is of row quad(), from 8 * quad_member() on in this step.
  template <class Half>
  INGOT_INLINE void add(const Pack<Half, 8>& left, const WeightFragments<Half, lanes>& weights) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int pair = 0; pair < lanes / 2; ++pair)
        multiply_add<Half>(values[pair], weights.vectors[2 * pair + half].words, left.words + 2 * half);
    }
  }
};

}  // namespace ingot::cuda
