// What the kernels for few rows share: a block's tile of the result, and how its sums come together. Its
// warps share out the depth. Where tiles are too few, several blocks split one tile's depth, and the last to
// finish adds their sums in a fixed order.
#pragma once

#include "kernels/cuda/gemm/bytes.h"
#include "kernels/cuda/gemm/operands.h"

namespace ingot::cuda {

template <class T, StreamTiling tiling, GemmForm form>
class StreamedTile {
 protected:
  static constexpr int parts = form.parts, lanes = tiling.lanes(parts), iterations = tiling.iterations(parts);
  using Sum = typename SumOf<T>::Type;

 public:
  struct Sums {
    Sum values[parts][iterations][lanes];
    INGOT_INLINE const auto& operator[](int part) const { return values[part]; }
  };

  // Where a prologue puts its row, before `multiply`.
  INGOT_INLINE static T* left_row() { return shared_memory<T>() + tiling.shared_bytes() / sizeof(T); }

  // This thread's first vector of the result. Each further iteration lies `rows_at_once` below.
  INGOT_INLINE u32 row() const { return rows_.first + own_row(); }
  INGOT_INLINE u32 end_row() const { return min(rows_.end, rows_.first + tile_rows); }
  INGOT_INLINE u32 column() const { return first_column() + own_column(); }

 protected:
  static constexpr int tile_rows = tiling.rows, tile_columns = tiling.columns, tile_depth = tiling.depth;
  static constexpr int stages = tiling.stages, slices = tiling.slices, threads = StreamTiling::threads;
  static constexpr int part_columns = tile_columns / parts;
  static constexpr int column_warps = threads / warp_size / slices,
                       warp_columns = tile_columns / column_warps;
  static constexpr int row_fragments = (tile_rows + 7) / 8;

  using Fragments = Sum[warp_columns / 16][row_fragments][4];
  using Slice = Sum[row_fragments * 8][tile_columns + 4];

  INGOT_INLINE StreamedTile(const GemmOperands<T>& operands, const DepthSplit& split)
      : operands_(operands),
        split_(split),
        rows_(RowTiles<T, tile_rows, form.is_grouped>(operands)[tile() / column_tiles()]),
        steps_(rows_.first < rows_.end && rows_.group < operands.groups ? own_steps() : 0) {}

  INGOT_INLINE static u32 warp_column() { return threadIdx.x / warp_size % column_warps * warp_columns; }
  INGOT_INLINE static u32 warp_slice() { return threadIdx.x / warp_size / column_warps; }
  INGOT_INLINE static u32 own_row() { return threadIdx.x / (part_columns / lanes); }
  INGOT_INLINE static u32 own_column() { return threadIdx.x % (part_columns / lanes) * lanes; }

  INGOT_INLINE u64 weights_policy() const { return cache_policy(split_.reads_once != 0); }
  INGOT_INLINE u32 width() const { return operands_.columns / parts; }
  INGOT_INLINE u32 column_tiles() const { return (width() + part_columns - 1) / part_columns; }
  INGOT_INLINE u32 tile() const { return blockIdx.x * split_.reciprocal >> 32; }
  INGOT_INLINE u32 first_column() const { return tile() % column_tiles() * part_columns; }
  INGOT_INLINE u32 first_k() const {
    return (blockIdx.x - tile() * split_.blocks) * split_.steps * tile_depth;
  }
  INGOT_INLINE u32 own_steps() const {
    return min(split_.steps, (operands_.depth - first_k() + tile_depth - 1) / tile_depth);
  }

  // Of WeightFormat's tiles of columns, this warp's `number`th. Those past the last repeat it.
  INGOT_INLINE u32 weight_tile(int number) const {
    const u32 column = warp_column() + WeightFormat::tile_columns * number;
    const u32 within = min(first_column() + column % part_columns, width() - 1);
    return (column / part_columns * width() + within) / WeightFormat::tile_columns;
  }

  INGOT_INLINE void pad_left_row() const {
    for (u32 k = operands_.depth + threadIdx.x; k < tiling.row_bytes(operands_.depth) / sizeof(T);
         k += threads)
      left_row()[k] = {};
  }

  // Whether this block has the whole sums, and so runs the epilogue.
  INGOT_INLINE bool finish(const Fragments& fragments, Sums& sums) const {
    add_slices(fragments, sums);
    return split_.blocks == 1 || add_splits(sums);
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
      Sum(&sum)[lanes] = sums.values[vector / iterations][vector % iterations];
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
    const auto sum = [&](int i) -> Sum& {
      return sums.values[i / lanes / iterations][i / lanes % iterations][i % lanes];
    };
    const auto partial = [&](u32 block, int i) {
      return static_cast<Sum*>(split_.partials) + (block * count + i) * threads + threadIdx.x;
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
};

}  // namespace ingot::cuda
