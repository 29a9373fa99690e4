// An implicit GEMM for few filters or few terms, in 16-bit floats.
//
// With few filters, each element of a window is used so few times that a trip through shared memory would
// cost more than it saves. So each warp works alone, and gathers its windows from global memory into the
// tensor cores' operands. Overlapping windows meet in the L1 cache, and neighbouring warps take neighbouring
// groups.
#pragma once

#include "kernels/cuda/fragments.h"
#include "kernels/cuda/patches.h"

namespace ingot::cuda {

template <class T>
struct NarrowConvolution {
  Patches<T> input;  // Its channels are a multiple of 8, and aligned to 16 bytes.
  const T* weights;  // Fragments, for each tile of columns and each step.
  u32 rows;
  u32 groups, tiles_in_group;
};

// A warp's tile of `rows` by 8 * lanes. In iteration t, a thread has `lanes` columns from quad() * lanes on,
// of row t / 2 * 8 + 2 * quad_member() + t % 2.
template <class T, int rows, int lanes, int steps_in_flight>
class NarrowTile {
 public:
  using Sums = SumFragments<lanes>[rows / 8];

  INGOT_INLINE explicit NarrowTile(const NarrowConvolution<T>& problem) : problem_(problem) {
    const u64 warp = static_cast<u64>(blockIdx.x) * (blockDim.x / warp_size) + threadIdx.x / warp_size;
    row_tile_ = warp / (problem.groups * problem.tiles_in_group);
    column_tile_ = warp % (problem.groups * problem.tiles_in_group);
  }

  INGOT_INLINE bool exists() const { return row_tile_ * rows < problem_.rows; }
  INGOT_INLINE u32 row_tile() const { return row_tile_; }
  INGOT_INLINE u32 column_tile() const { return column_tile_; }

  INGOT_INLINE void convolve(Sums& sums) const {
    const Patches<T> input = problem_.input.of_group(column_tile_ / problem_.tiles_in_group);
    typename Patches<T>::Row windows[rows / 8];
#pragma unroll
    for (int i = 0; i < rows / 8; ++i) {
      const u32 row = row_tile_ * rows + 8 * i + quad();
      windows[i] = input.row(row, row < problem_.rows);
      __builtin_assume(__isGlobal(windows[i].corner));
    }
    const u32 steps = (input.depth() + fragment_depth - 1) / fragment_depth;
#pragma unroll steps_in_flight
    for (u32 step = 0; step < steps; ++step) {
      WeightFragments<T, lanes> weights;
      weights.load_step(problem_.weights, static_cast<i64>(column_tile_) * steps + step);
      const auto tap = input.tap(step * fragment_depth + 8 * quad_member());
      Pack<T, 8> vectors[rows / 8];
#pragma unroll
      for (int i = 0; i < rows / 8; ++i)
        vectors[i] = load<8, aligned>(windows[i].corner + tap.offset, Whole{input.has(windows[i], tap)});
#pragma unroll
      for (int i = 0; i < rows / 8; ++i) sums[i].add(vectors[i], weights);
    }
  }

 private:
  NarrowConvolution<T> problem_;
  u32 row_tile_, column_tile_;
};

}  // namespace ingot::cuda
