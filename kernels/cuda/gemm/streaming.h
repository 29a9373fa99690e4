// A GEMM of 16-bit floats or pairs of bytes with few rows, whose time is that of reading its weights.
//
// The weights are the tensor cores' left operand, so that as few as 8 rows fill an instruction. A block takes
// a narrow tile of columns, which keeps many blocks busy, and its warps share out the depth. Weights need no
// earlier result, so a block fills its ring in shared memory with them while the previous kernel still runs.
#pragma once

#include "kernels/cuda/gemm/streamed_tile.h"

namespace ingot::cuda {

template <class T, StreamTiling tiling, GemmForm form>
class StreamingGemm : public StreamedTile<T, tiling, form> {
  using Tile = StreamedTile<T, tiling, form>;
  using Tile::part_columns, Tile::warp_columns, Tile::row_fragments, Tile::warp_column, Tile::warp_slice;
  using Tile::tile_rows, Tile::tile_columns, Tile::tile_depth, Tile::stages, Tile::slices, Tile::threads;
  using Tile::width, Tile::first_column, Tile::first_k, Tile::operands_, Tile::rows_, Tile::steps_;
  using typename Tile::Fragments;

 public:
  using Tile::end_row, Tile::left_row;

  // Only a grouped product reads anything but weights here.
  INGOT_INLINE StreamingGemm(const GemmOperands<T>& operands, const DepthSplit& split)
      : Tile(operands, split) {
    if (form.is_grouped && steps_ == 0) return;
#pragma unroll
    for (int turn = 0; turn < weight_turns; ++turn)
      weights_[turn] = pinned(weights_at(copied_row(turn)) + copied_k());
#pragma unroll
    for (int step = 0; step < stages; ++step) start_weights(ring()[step], step);
  }

  // Whether this block has the whole sums, and so runs the epilogue.
  INGOT_INLINE bool multiply(typename Tile::Sums& sums) {
    if (form.is_grouped && rows_.first >= rows_.end) return false;
    form.has_prologue ? Tile::pad_left_row() : find_left_rows();
#pragma unroll
    for (int step = 0; step < stages; ++step) {
      start_left(ring()[step], step);
      end_copy_group();
    }
    Fragments fragments = {};
    u32 stage = 0;
#pragma unroll 1
    for (u32 step = 0; step < steps_; ++step) {
      await_copies<stages - 1>();
      __syncthreads();
      accumulate(ring()[stage], step, fragments);
      if (step + stages < steps_) {
        __syncthreads();
        start_weights(ring()[stage], step + stages);
        start_left(ring()[stage], step + stages);
      }
      end_copy_group();
      stage = stage + 1 == stages ? 0 : stage + 1;
    }
    return Tile::finish(fragments, sums);
  }

 private:
  static constexpr int copied_rows = threads * 8 / tile_depth;  // At once.
  static constexpr int weight_turns = tile_columns / copied_rows;
  static constexpr int left_turns = (tile_rows + copied_rows - 1) / copied_rows;
  static_assert(warp_columns % 16 == 0 && tile_depth % (32 * slices) == 0 && tile_columns % copied_rows == 0);

  // The 16-byte vectors of each row are permuted, so that eight rows spread over all banks.
  template <int count>
  struct Rows {
    T values[count][tile_depth];
    INGOT_INLINE T* at(u32 row, u32 k) { return &values[row][k ^ row % 8 * 8]; }
  };
  struct Stage {
    Rows<tile_columns> weights;
    Rows<tile_rows> left;
  };
  INGOT_INLINE static Stage* ring() { return shared_memory<Stage>(); }
  INGOT_INLINE static u32 copied_row(int turn) { return turn * copied_rows + threadIdx.x / (tile_depth / 8); }
  INGOT_INLINE static u32 copied_k() { return threadIdx.x % (tile_depth / 8) * 8; }
  // Columns past the last repeat it.
  INGOT_INLINE const T* weights_at(u32 tile_column) const {
    const u32 column =
        tile_column / part_columns * width() + min(first_column() + tile_column % part_columns, width() - 1);
    return operands_.weights + (u64{rows_.group} * operands_.columns + column) * operands_.depth + first_k();
  }

  INGOT_INLINE void find_left_rows() {
#pragma unroll
    for (int turn = 0; turn < left_turns; ++turn) {
      const u32 row = rows_.first + copied_row(turn);
      const i64 source = row >= end_row() ? -1 : (form.gathers ? i64{operands_.sources[row]} : i64{row});
      const T* start = operands_.left + source * operands_.left_stride + first_k() + copied_k();
      left_[turn] = source < 0 ? nullptr : start;
    }
  }

  INGOT_INLINE bool is_within_depth(u32 step) const {
    return first_k() + step * tile_depth + copied_k() < operands_.depth;
  }

  INGOT_INLINE void start_weights(Stage& stage, u32 step) const {
#pragma unroll
    for (int turn = 0; turn < weight_turns; ++turn)
      start_copy(stage.weights.at(copied_row(turn), copied_k()), weights_[turn] + step * tile_depth,
                 step < steps_ && is_within_depth(step), Tile::weights_policy());
  }

  INGOT_INLINE void start_left(Stage& stage, u32 step) const {
    if (form.has_prologue || step >= steps_) return;
#pragma unroll
    for (int turn = 0; turn < left_turns; ++turn) {
      if (tile_rows < copied_rows && copied_row(turn) >= tile_rows) continue;
      start_copy(stage.left.at(copied_row(turn), copied_k()), left_[turn] + step * tile_depth,
                 left_[turn] != nullptr && is_within_depth(step));
    }
  }

  INGOT_INLINE void accumulate(Stage& stage, u32 step, Fragments& fragments) const {
    const u32 lane = threadIdx.x % warp_size;
#pragma unroll
    for (int turn = 0; turn < tile_depth / slices / 32; ++turn) {
      const u32 k = (turn * slices + warp_slice()) * 32;
      u32 weights[warp_columns / 16][2][4];
#pragma unroll
      for (int j = 0; j < warp_columns / 8; ++j) {
        load_matrices(weights[j / 2][j % 2], stage.weights.at(warp_column() + j / 2 * 16 + lane % 16,
                                                              k + j % 2 * 16 + lane / 16 * 8));
      }
#pragma unroll
      for (int i = 0; i < row_fragments; ++i) {
        u32 left[4];
        load_matrices(left, form.has_prologue
                                ? left_row() + first_k() + step * tile_depth + k + lane / 8 * 8
                                : stage.left.at((8 * i + lane % 8) % tile_rows, k + lane / 8 * 8));
#pragma unroll
        for (int j = 0; j < warp_columns / 8; ++j)
          multiply_elements<T>(fragments[j / 2][i], weights[j / 2][j % 2], left + j % 2 * 2);
      }
    }
  }

  const T* weights_[weight_turns];
  const T* left_[left_turns];  // Null for zeros.
};

}  // namespace ingot::cuda
