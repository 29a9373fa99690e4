// A matrix product or convolution of 16-bit floats on tensor cores, whose result goes through an epilogue.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/shared.h"

namespace ingot::cuda {

struct PatchAxis {
  i64 pitch = 0;
  u32 size = 1, output = 1, window = 1;
  int stride = 1, dilation = 1, padding = 0;
};

INGOT_INLINE PatchAxis patch_axis(i64 pitch, u32 size, u32 output, u32 window, int stride, int dilation,
                                  int padding) {
  return {pitch, size, output, window, stride, dilation, padding};
}

// The left operand: row (image, y, x) is the window at that place, over (window row, window column,
// channel). A matrix is images of one pixel. Channels are dense, a multiple of 8, and aligned to 16 bytes.
// Most fields are literals in generated code, so that the arithmetic on them folds.
template <class T>
struct Patches {
  const T* data;
  i64 image_stride;
  u32 channels;
  PatchAxis y = {}, x = {};

  struct Row {
    const T* corner;
    int y, x;
  };

  INGOT_INLINE u32 depth() const { return y.window * x.window * channels; }

  INGOT_INLINE Row row(u32 index) const {
    const int top = static_cast<int>(index / x.output % y.output) * y.stride - y.padding;
    const int left = static_cast<int>(index % x.output) * x.stride - x.padding;
    return {data + index / x.output / y.output * image_stride + top * y.pitch + left * x.pitch, top, left};
  }

  INGOT_INLINE void start_load(T* to, const Row& row, u32 k) const {
    const bool is_point = y.window * x.window == 1;
    const int down = is_point ? 0 : k / channels / x.window * y.dilation;
    const int right = is_point ? 0 : k / channels % x.window * x.dilation;
    const bool is_present =
        k < depth() && static_cast<u32>(row.y + down) < y.size && static_cast<u32>(row.x + right) < x.size;
    const T* from = row.corner + (down * y.pitch + right * x.pitch + (is_point ? k : k % channels));
    start_copy(to, is_present ? from : data, is_present);
  }
};

template <class T, Tiling tiling>
class Multiplier {
 public:
  // `weights` is [columns, depth], and is read before the previous kernel has ended. `epilogue(row, column,
  // sums)` takes 8 columns at a time, of which some may lie past the last.
  template <class Epilogue>
  INGOT_INLINE static void run(const Patches<T>& left, const T* weights, u32 rows, u32 columns,
                               Epilogue epilogue) {
    const u32 column_tiles = (columns + tile_columns - 1) / tile_columns;
    const u32 row_tiles = (rows + tile_rows - 1) / tile_rows;
    // Neighbouring blocks share the larger operand's tile, while the smaller operand stays in the cache.
    const bool is_tall = rows >= columns;
    const u32 first_row = (is_tall ? blockIdx.x / column_tiles : blockIdx.x % row_tiles) * tile_rows;
    const u32 first_column = (is_tall ? blockIdx.x % column_tiles : blockIdx.x / row_tiles) * tile_columns;
    Sums sums = {};
    multiply(Loader<tile_rows>(left, first_row, rows),
             Loader<tile_columns>({weights, left.depth(), left.depth()}, first_column, columns), sums);
    spill(sums);
#pragma unroll 2
    for (u32 piece = threadIdx.x; piece < tile_rows * tile_columns / 8; piece += Tiling::threads) {
      const u32 row = piece / (tile_columns / 8);
      const u32 column = piece % (tile_columns / 8) * 8;
      if (first_row + row < rows && first_column + column < columns)
        epilogue(first_row + row, first_column + column, total(row, column));
    }
  }

 private:
  static constexpr int tile_rows = tiling.rows, tile_columns = tiling.columns, tile_depth = tiling.depth;
  static constexpr int stages = tiling.stages, depth_warps = tiling.depth_warps;
  static constexpr int row_warps = tiling.row_warps, column_warps = tiling.column_warps;
  static constexpr int warp_rows = tile_rows / row_warps, warp_columns = tile_columns / column_warps;
  static constexpr int pitch = tile_depth + 8;  // The padding spreads rows over the banks.

  using Sums = f32[warp_rows / 16][warp_columns / 8][4];
  using Spilled = f32[tile_rows][tile_columns + 8];
  struct Stage {
    T left[tile_rows][pitch];
    T right[tile_columns][pitch];
  };

  INGOT_INLINE static u32 warp_row() { return threadIdx.x / warp_size % row_warps * warp_rows; }
  INGOT_INLINE static u32 warp_column() {
    return threadIdx.x / warp_size / row_warps % column_warps * warp_columns;
  }
  INGOT_INLINE static u32 warp_slice() { return threadIdx.x / warp_size / row_warps / column_warps; }

  // One thread's share of copying an operand's tile. Rows past the last repeat it.
  template <int count>
  struct Loader {
    static constexpr int pieces = tile_depth / 8;
    static constexpr int rows_at_once = Tiling::threads / pieces;
    Patches<T> source;
    typename Patches<T>::Row rows[count / rows_at_once];

    INGOT_INLINE Loader(const Patches<T>& patches, u32 first, u32 end) : source(patches) {
#pragma unroll
      for (int i = 0; i < count / rows_at_once; ++i)
        rows[i] = source.row(min(first + i * rows_at_once + threadIdx.x / pieces, end - 1));
    }
    INGOT_INLINE void start(T (&to)[count][pitch], u32 step) const {
      const u32 k = threadIdx.x % pieces * 8;
#pragma unroll
      for (int i = 0; i < count / rows_at_once; ++i)
        source.start_load(&to[i * rows_at_once + threadIdx.x / pieces][k], rows[i], step * tile_depth + k);
    }
  };

  INGOT_INLINE static void multiply(const Loader<tile_rows>& left, const Loader<tile_columns>& right,
                                    Sums& sums) {
    Stage* ring = shared_memory<Stage>();
    const u32 steps = (left.source.depth() + tile_depth - 1) / tile_depth;
#pragma unroll
    for (int step = 0; step < stages - 1; ++step) {
      if (step < steps) right.start(ring[step].right, step);
    }
    await_previous_kernel();
#pragma unroll
    for (int step = 0; step < stages - 1; ++step) {
      if (step < steps) left.start(ring[step].left, step);
      end_copy_group();
    }
    u32 full = 0;
    u32 empty = stages - 1;
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step) {
      await_copies<stages - 2>();
      __syncthreads();
      if (step + stages - 1 < steps) {
        left.start(ring[empty].left, step + stages - 1);
        right.start(ring[empty].right, step + stages - 1);
      }
      end_copy_group();
      accumulate(ring[full], sums);
      empty = full;
      full = full + 1 == stages ? 0 : full + 1;
    }
  }

  INGOT_INLINE static void accumulate(const Stage& stage, Sums& sums) {
    const u32 lane = threadIdx.x % warp_size;
#pragma unroll
    for (int turn = 0; turn < tile_depth / 16 / depth_warps; ++turn) {
      const u32 k = (turn * depth_warps + warp_slice()) * 16;
      u32 right[warp_columns / 16][4];
#pragma unroll
      for (int j = 0; j < warp_columns / 16; ++j)
        load_matrices(right[j],
                      &stage.right[warp_column() + 16 * j + lane / 16 * 8 + lane % 8][k + lane / 8 % 2 * 8]);
#pragma unroll
      for (int i = 0; i < warp_rows / 16; ++i) {
        u32 left[4];
        load_matrices(left, &stage.left[warp_row() + 16 * i + lane % 16][k + lane / 16 * 8]);
#pragma unroll
        for (int j = 0; j < warp_columns / 8; ++j)
          multiply_add<T>(sums[i][j], left, right[j / 2] + j % 2 * 2);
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
        store<aligned>(&slice[warp_row() + 8 * i + lane / 4][warp_column() + 8 * j + lane % 4 * 2], pair,
                       Whole{true});
      }
    }
    __syncthreads();
  }

  INGOT_INLINE static Pack<f32, 8> total(u32 row, u32 column) {
    Pack<f32, 8> sum = load<8, aligned>(&shared_memory<Spilled>()[0][row][column], Whole{true});
#pragma unroll
    for (int slice = 1; slice < depth_warps; ++slice) {
      const Pack<f32, 8> part = load<8, aligned>(&shared_memory<Spilled>()[slice][row][column], Whole{true});
#pragma unroll
      for (int lane = 0; lane < 8; ++lane) sum.put(lane, sum[lane] + part[lane]);
    }
    return sum;
  }
};

}  // namespace ingot::cuda
