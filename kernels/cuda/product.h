// A matrix product or convolution in tiles, whose result goes through an epilogue.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/patches.h"
#include "kernels/cuda/shared.h"
#include "kernels/cuda/warp_group.h"

namespace ingot::cuda {

// One thread's share of copying an operand's tiles.
template <class T, int count, int depth>
class TileLoader {
 public:
  INGOT_INLINE TileLoader(const Patches<T>& source, u32 first, u32 end) : source_(source) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn)
      rows_[turn] = source.row(first + row_of(turn), first + row_of(turn) < end);
  }

  INGOT_INLINE void start(OperandTile<T, count, depth>& tile, u32 step) const {
    const u32 k = threadIdx.x % vectors * lanes;
    const auto tap = source_.tap(step * depth + k);
    T* to = tile.at(row_of(0), k);
#pragma unroll
    for (int turn = 0; turn < turns; ++turn)
      source_.start_load(to + turn * rows_at_once * tile.slab, rows_[turn], tap);
  }

 private:
  static constexpr int lanes = 16 / sizeof(T), vectors = depth / lanes;
  static constexpr int rows_at_once = Tiling::threads / vectors;
  static constexpr int turns = count / rows_at_once;
  INGOT_INLINE static u32 row_of(int turn) { return turn * rows_at_once + threadIdx.x / vectors; }

  Patches<T> source_;
  typename Patches<T>::Row rows_[turns];
};

template <class T>
struct Gemm {
  Patches<T> left;
  const T* weights;  // [columns, depth]
  u32 rows, columns;
  u32 groups;  // Of the columns and of the left operand's channels. No tile spans two.
};

// One block's tile of the result. Once it has multiplied, thread t takes in iteration i the 8 columns of
// vector t + i * Tiling::threads of the tile.
template <class T, Tiling tiling, bool uses_tensor_cores = true>
class GemmTile {
 public:
  // The weights are read from here on, and the left operand only from `multiply` on.
  INGOT_INLINE explicit GemmTile(const Gemm<T>& problem)
      : GemmTile(problem.left, problem.weights, problem.rows, problem.columns, problem.groups) {}

  INGOT_INLINE GemmTile(const Patches<T>& left, const T* weights, u32 rows, u32 columns, u32 groups)
      : row_tiles_((rows + tile_rows - 1) / tile_rows),
        column_tiles_((columns + tile_columns - 1) / tile_columns),
        is_tall_(rows >= columns),
        steps_((left.depth() + tile_depth - 1) / tile_depth),
        left_(groups == 1 ? left : left.of_group(column_tile() * tile_columns / (columns / groups)),
              row_tile() * tile_rows, rows),
        right_({weights, left.depth(), left.depth()}, column_tile() * tile_columns, columns) {
#pragma unroll
    for (int step = 0; step < stages - 1; ++step) {
      if (step < steps_) right_.start(ring()[step].right, step);
    }
    prefetch_weights(weights, left.depth(), columns);
  }

  // Neighbouring blocks share the larger operand's tile, while the smaller operand stays in the cache.
  INGOT_INLINE u32 row_tile() const {
    return is_tall_ ? blockIdx.x / column_tiles_ : blockIdx.x % row_tiles_;
  }
  INGOT_INLINE u32 column_tile() const {
    return is_tall_ ? blockIdx.x % column_tiles_ : blockIdx.x / row_tiles_;
  }

  INGOT_INLINE void multiply() const {
#pragma unroll
    for (int step = 0; step < stages - 1; ++step) {
      if (step < steps_) left_.start(ring()[step].left, step);
      end_copy_group();
    }
    Sums sums = {};
    u32 full = 0;
    u32 empty = stages - 1;
#pragma unroll 1
    for (u32 step = 0; step < steps_; ++step) {
      await_copies<stages - 2>();
      if constexpr (uses_groups) show_to_warp_groups();
      __syncthreads();
      accumulate(ring()[full], sums);
      if (step + stages - 1 < steps_) {
        left_.start(ring()[empty].left, step + stages - 1);
        right_.start(ring()[empty].right, step + stages - 1);
      }
      end_copy_group();
      if constexpr (uses_groups) await_group_products(sums[0]);
      empty = full;
      full = full + 1 == stages ? 0 : full + 1;
    }
    spill(sums);
  }

  template <int iterations>
  struct Vectors {
    f32 values[iterations][8];
    INGOT_INLINE const f32* operator[](int iteration) const { return values[iteration]; }
  };

  template <int iterations>
  INGOT_INLINE static Vectors<iterations> sums(u32 first_iteration) {
    Vectors<iterations> vectors;
#pragma unroll
    for (int iteration = 0; iteration < iterations; ++iteration) {
      const u32 vector = threadIdx.x + (first_iteration + iteration) * Tiling::threads;
      const u32 row = vector / (tile_columns / 8) % tile_rows;
      const u32 column = vector % (tile_columns / 8) * 8;
      f32(&sum)[8] = vectors.values[iteration];
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        const auto part = load<8, aligned>(&shared_memory<Spilled>()[slice][row][column], Whole{true});
#pragma unroll
        for (int lane = 0; lane < 8; ++lane) sum[lane] = slice == 0 ? part[lane] : sum[lane] + part[lane];
      }
    }
    return vectors;
  }

 private:
  static constexpr int tile_rows = tiling.rows, tile_columns = tiling.columns,
                       tile_depth = tiling.depth * 2 / sizeof(T);
  static constexpr int lanes = 16 / sizeof(T), slab = OperandTile<T, tile_rows, tile_depth>::slab;
  static constexpr int stages = tiling.stages, slices = tiling.slices;
  static constexpr bool uses_groups = uses_tensor_cores && has_warp_groups && slices == 1;
  static constexpr int row_warps = !uses_tensor_cores ? tile_rows / 32
                                   : uses_groups      ? tile_rows / 16
                                                      : (slices > 1 ? 1 : (tile_rows > tile_columns ? 4 : 2));
  static constexpr int column_warps = Tiling::threads / warp_size / slices / row_warps;
  static constexpr int warp_rows = tile_rows / row_warps, warp_columns = tile_columns / column_warps;

  // Without tensor cores, a lane has every fourth of its warp's rows and every eighth of its columns.
  using Sums = f32[warp_rows / 16][warp_columns / 8][4];
  using Spilled = f32[tile_rows][tile_columns + 8];
  struct Stage {
    OperandTile<T, tile_rows, tile_depth> left;
    OperandTile<T, tile_columns, tile_depth> right;
  };

  INGOT_INLINE static Stage* ring() { return shared_memory<Stage>(); }
  INGOT_INLINE static u32 warp_row() { return threadIdx.x / warp_size % row_warps * warp_rows; }
  INGOT_INLINE static u32 warp_column() {
    return threadIdx.x / warp_size / row_warps % column_warps * warp_columns;
  }
  // Shared memory serves two quarters of a warp at once, if lanes 1 or 2 apart ask for the same vector.
  INGOT_INLINE static u32 lane_row() { return threadIdx.x % 2 + threadIdx.x % warp_size / 16 * 2; }
  INGOT_INLINE static u32 lane_column() { return threadIdx.x / 2 % 8; }
  INGOT_INLINE static u32 warp_slice() { return threadIdx.x / warp_size / row_warps / column_warps; }

  // While the previous kernel runs, the blocks that share these weights bring them into the cache.
  INGOT_INLINE void prefetch_weights(const T* weights, u32 depth, u32 columns) const {
    constexpr u32 line = 128 / sizeof(T);
    constexpr u64 most_cached = (16 << 20) / sizeof(T);
    if (steps_ < stages || static_cast<u64>(depth) * columns > most_cached || row_tiles_ > 64) return;
    const u32 first = column_tile() * tile_columns * depth;
    const u32 end = min(first + tile_columns * depth, columns * depth);
#pragma unroll 1
    for (u32 at = first + (row_tile() * Tiling::threads + threadIdx.x) * line; at < end;
         at += row_tiles_ * Tiling::threads * line) {
      prefetch(weights + at);
    }
  }

  INGOT_INLINE static void accumulate(Stage& stage, Sums& sums) {
    if constexpr (!uses_tensor_cores) {
#pragma unroll
      for (int turn = 0; turn < tile_depth / lanes / slices; ++turn)
        accumulate_by_lane(stage, (turn * slices + warp_slice()) * lanes, sums);
    } else if constexpr (uses_groups) {
#pragma unroll
      for (int k = 0; k < tile_depth; k += slab)
        start_group_products<T>(sums[0], stage.left.at(warp_row() / 64 * 64, k),
                                stage.right.at(warp_column(), k));
    } else {
#pragma unroll
      for (int turn = 0; turn < tile_depth / (2 * lanes) / slices; ++turn)
        accumulate_by_warp(stage, (turn * slices + warp_slice()) * 2 * lanes, sums);
    }
  }

  INGOT_INLINE static void accumulate_by_warp(Stage& stage, u32 k, Sums& sums) {
    const u32 lane = threadIdx.x % warp_size;
    u32 right[warp_columns / 16][4];
#pragma unroll
    for (int j = 0; j < warp_columns / 16; ++j) {
      load_matrices(
          right[j],
          stage.right.at(warp_column() + lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * lanes) + 16 * j * slab);
    }
#pragma unroll
    for (int i = 0; i < warp_rows / 16; ++i) {
      u32 left[4];
      load_matrices(left, stage.left.at(warp_row() + lane % 16, k + lane / 16 * lanes) + 16 * i * slab);
#pragma unroll
      for (int j = 0; j < warp_columns / 8; ++j) multiply_add<T>(sums[i][j], left, right[j / 2] + j % 2 * 2);
    }
  }

  INGOT_INLINE static void accumulate_by_lane(Stage& stage, u32 k, Sums& sums) {
    Pack<T, lanes> right[warp_columns / 8];
#pragma unroll
    for (int j = 0; j < warp_columns / 8; ++j)
      right[j] =
          load<lanes, aligned>(stage.right.at(warp_column() + lane_column(), k) + 8 * j * slab, Whole{true});
#pragma unroll
    for (int i = 0; i < warp_rows / 4; ++i) {
      const auto left = load<lanes, aligned>(
          stage.left.at(warp_row() + i % 2 * 4 + lane_row(), k) + i / 2 * 8 * slab, Whole{true});
#pragma unroll
      for (int term = 0; term < lanes; ++term) {
#pragma unroll
        for (int j = 0; j < warp_columns / 8; ++j)
          sums[i / 4][j][i % 4] = fmaf(left[term], right[j][term], sums[i / 4][j][i % 4]);
      }
    }
  }

  // Through shared memory the warps' slices of the depth meet, and each thread gets consecutive columns.
  INGOT_INLINE static void spill(const Sums& sums) {
    const u32 lane = threadIdx.x % warp_size;
    Spilled& slice = shared_memory<Spilled>()[warp_slice()];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < warp_rows / 8; ++i) {
#pragma unroll
      for (int j = 0; j < warp_columns / 8; ++j) {
        const f32 pair[] = {sums[i / 2][j][i % 2 * 2], sums[i / 2][j][i % 2 * 2 + 1]};
        if constexpr (uses_tensor_cores) {
          store<aligned>(&slice[warp_row() + 8 * i + lane / 4][warp_column() + 8 * j + lane % 4 * 2], pair,
                         Whole{true});
        } else {
          slice[warp_row() + 8 * i + lane_row()][warp_column() + 8 * j + lane_column()] = pair[0];
          slice[warp_row() + 8 * i + 4 + lane_row()][warp_column() + 8 * j + lane_column()] = pair[1];
        }
      }
    }
    __syncthreads();
  }

  u32 row_tiles_, column_tiles_;
  bool is_tall_;
  u32 steps_;
  TileLoader<T, tile_rows, tile_depth> left_;
  TileLoader<T, tile_columns, tile_depth> right_;
};

}  // namespace ingot::cuda
