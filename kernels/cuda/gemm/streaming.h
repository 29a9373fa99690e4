// A GEMM of 16-bit floats with few rows, whose time is that of reading its weights.
//
// The weights are the tensor cores' left operand, so that as few as 8 rows fill an instruction. A block takes
// a narrow tile of columns, which keeps many blocks busy, and its warps share out the depth. Weights need no
// earlier result, so a block fills its ring in shared memory with them while the previous kernel still runs.
// Where tiles are too few, several blocks split one tile's depth, and the last to finish adds their sums in a
// fixed order.
#pragma once

#include "kernels/cuda/gemm/operands.h"

namespace ingot::cuda {

template <class T, StreamTiling tiling, GemmForm form>
class StreamingGemm {
  static constexpr int parts = form.parts, lanes = tiling.lanes(parts), iterations = tiling.iterations(parts);

 public:
  struct Sums {
    f32 values[parts][iterations][lanes];
    INGOT_INLINE const auto& operator[](int part) const { return values[part]; }
  };

  // Only a grouped product reads anything but weights here.
  INGOT_INLINE StreamingGemm(const GemmOperands<T>& operands, const DepthSplit& split)
      : operands_(operands),
        split_(split),
        rows_(RowTiles<T, tile_rows, form.is_grouped>(operands)[tile() / column_tiles()]),
        steps_(rows_.first < rows_.end && rows_.group < operands.groups ? own_steps() : 0) {
#pragma unroll
    for (int turn = 0; turn < weight_turns; ++turn)
      weights_[turn] = pinned(weights_at(copied_row(turn)) + copied_k());
#pragma unroll
    for (int step = 0; step < stages; ++step) start_weights(ring()[step], step);
  }

  // Where a prologue puts its row, before `multiply`.
  INGOT_INLINE static T* left_row() { return shared_memory<T>() + tiling.shared_bytes() / sizeof(T); }

  // This thread's first vector of the result. Each further iteration lies `rows_at_once` below.
  INGOT_INLINE u32 row() const { return rows_.first + own_row(); }
  INGOT_INLINE u32 end_row() const { return min(rows_.end, rows_.first + tile_rows); }
  INGOT_INLINE u32 column() const { return first_column() + own_column(); }

  // Whether this block has the whole sums, and so runs the epilogue.
  INGOT_INLINE bool multiply(Sums& sums) {
    if (form.is_grouped && rows_.first >= rows_.end) return false;
    form.has_prologue ? pad_left_row() : find_left_rows();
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
    add_slices(fragments, sums);
    return split_.blocks == 1 || add_splits(sums);
  }

 private:
  static constexpr int tile_rows = tiling.rows, tile_columns = tiling.columns, tile_depth = tiling.depth;
  static constexpr int stages = tiling.stages, slices = tiling.slices, threads = StreamTiling::threads;
  static constexpr int part_columns = tile_columns / parts;
  static constexpr int column_warps = threads / warp_size / slices,
                       warp_columns = tile_columns / column_warps;
  static constexpr int row_fragments = (tile_rows + 7) / 8;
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
  using Fragments = f32[warp_columns / 16][row_fragments][4];
  using Slice = f32[row_fragments * 8][tile_columns + 4];

  INGOT_INLINE static Stage* ring() { return shared_memory<Stage>(); }
  INGOT_INLINE static u32 copied_row(int turn) { return turn * copied_rows + threadIdx.x / (tile_depth / 8); }
  INGOT_INLINE static u32 copied_k() { return threadIdx.x % (tile_depth / 8) * 8; }
  INGOT_INLINE static u32 warp_column() { return threadIdx.x / warp_size % column_warps * warp_columns; }
  INGOT_INLINE static u32 warp_slice() { return threadIdx.x / warp_size / column_warps; }
  INGOT_INLINE static u32 own_row() { return threadIdx.x / (part_columns / lanes); }
  INGOT_INLINE static u32 own_column() { return threadIdx.x % (part_columns / lanes) * lanes; }

  INGOT_INLINE u32 width() const { return operands_.columns / parts; }
  INGOT_INLINE u32 column_tiles() const { return (width() + part_columns - 1) / part_columns; }
  INGOT_INLINE u32 tile() const { return blockIdx.x / split_.blocks; }
  INGOT_INLINE u32 first_column() const { return tile() % column_tiles() * part_columns; }
  INGOT_INLINE u32 first_k() const { return blockIdx.x % split_.blocks * split_.steps * tile_depth; }
  INGOT_INLINE u32 own_steps() const {
    return min(split_.steps, (operands_.depth - first_k() + tile_depth - 1) / tile_depth);
  }

  // Columns past the last repeat it.
  INGOT_INLINE const T* weights_at(u32 tile_column) const {
    const u32 column =
        tile_column / part_columns * width() + min(first_column() + tile_column % part_columns, width() - 1);
    return operands_.weights + (u64{rows_.group} * operands_.columns + column) * operands_.depth + first_k();
  }

  INGOT_INLINE void pad_left_row() const {
    for (u32 k = operands_.depth + threadIdx.x; k < tiling.row_bytes(operands_.depth) / sizeof(T);
         k += threads)
      left_row()[k] = {};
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
    if (step >= steps_) return;
#pragma unroll
    for (int turn = 0; turn < weight_turns; ++turn)
      start_copy(stage.weights.at(copied_row(turn), copied_k()), weights_[turn] + step * tile_depth,
                 is_within_depth(step));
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
          multiply_add<T>(fragments[j / 2][i], weights[j / 2][j % 2], left + j % 2 * 2);
      }
    }
  }

  // Through shared memory the warps' slices meet, and each thread gets consecutive columns.
  INGOT_INLINE static void add_slices(const Fragments& fragments, Sums& sums) {
    const u32 lane = threadIdx.x % warp_size;
    Slice* const spilled = shared_memory<Slice>();
    __syncthreads();
#pragma unroll
    for (int j = 0; j < warp_columns / 8; ++j) {
#pragma unroll
      for (int i = 0; i < 2 * row_fragments; ++i) {
        spilled[warp_slice()][i / 2 * 8 + lane % 4 * 2 + i % 2][warp_column() + 8 * j + lane / 4] =
            fragments[j / 2][i / 2][j % 2 * 2 + i % 2];
      }
    }
    __syncthreads();
#pragma unroll
    for (int vector = 0; vector < parts * iterations; ++vector) {
      const u32 row = (own_row() + vector % iterations * tiling.rows_at_once(parts)) % tile_rows;
      f32(&sum)[lanes] = sums.values[vector / iterations][vector % iterations];
#pragma unroll
      for (int slice = 0; slice < slices; ++slice) {
        const auto part = load<lanes, aligned>(
            &spilled[slice][row][vector / iterations * part_columns + own_column()], Whole{true});
#pragma unroll
        for (int i = 0; i < lanes; ++i) sum[i] = slice == 0 ? part[i] : sum[i] + part[i];
      }
    }
  }

  INGOT_INLINE bool add_splits(Sums& sums) const {
    constexpr int count = tiling.sums_per_thread(parts);
    const auto sum = [&](int i) -> f32& {
      return sums.values[i / lanes / iterations][i / lanes % iterations][i % lanes];
    };
    const auto partial = [&](u32 block, int i) {
      return split_.partials + (block * count + i) * threads + threadIdx.x;
    };
    const bool has_rows = row() < end_row();
#pragma unroll
    for (int i = 0; i < count && has_rows; ++i) __stcg(partial(blockIdx.x, i), sum(i));
    __syncthreads();
    if (!__syncthreads_or(threadIdx.x == 0 && is_last_to_arrive(split_.arrivals + tile(), split_.blocks)))
      return false;
#pragma unroll 4
    for (u32 block = 0; block < split_.blocks && has_rows; ++block) {
#pragma unroll
      for (int i = 0; i < count; ++i)
        sum(i) = (block == 0 ? 0 : sum(i)) + __ldcg(partial(tile() * split_.blocks + block, i));
    }
    return true;
  }

  // The last one sees what the others' blocks wrote before, and leaves the counter at zero.
  INGOT_INLINE static bool is_last_to_arrive(u32* counter, u32 visitors) {
    u32 before;
    asm volatile("atom.acq_rel.gpu.inc.u32 %0, [%1], %2;"
                 : "=r"(before)
                 : "l"(counter), "r"(visitors - 1)
                 : "memory");
    return before == visitors - 1;
  }

  const GemmOperands<T> operands_;
  const DepthSplit split_;
  const RowTile rows_;
  const u32 steps_;
  const T* weights_[weight_turns];
  const T* left_[left_turns];  // Null for zeros.
};

}  // namespace ingot::cuda
