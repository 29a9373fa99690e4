// A GEMM of 16-bit floats for sm_90, whose epilogue runs while the tensor cores work on the next tile.
//
// One block for each multiprocessor walks over the tiles, with its warps in three roles. One warp loads the
// operands into a ring, by TMA, or by plain copies where it gathers rows. Two warp groups multiply, and leave
// each tile in shared memory, with its bias and rounded. The three other warps run the epilogue on it, or on
// what the multiplying warps leave of a costly one. All warps share the last tile's epilogue, which nothing
// would hide.
#pragma once

#include "kernels/cuda/gemm/operands.h"
#include "kernels/cuda/tma.h"
#include "kernels/cuda/warp_group.h"
#include "kernels/cuda/wgmma.h"

namespace ingot::cuda {

template <class T, PersistentTiling tiling, GemmForm form>
class PersistentGemm {
  static constexpr int parts = form.parts, iterations = tiling.iterations;

 public:
  using Sums = Pack<T, 8>[parts][iterations];

  INGOT_INLINE PersistentGemm(const GemmOperands<T>& operands, const GemmMaps& maps)
      : operands_(operands), maps_(maps) {
    if (threadIdx.x == 0) {
      for (MemoryBarrier& barrier : shared().full) barrier.initialise(form.gathers ? 1 + warp_size : 1);
      for (MemoryBarrier& barrier : shared().empty) barrier.initialise(multipliers);
      shared().has_sums.initialise(multipliers);
      shared().has_room.initialise(finishers);
      show_to_warp_groups();
      if (!form.gathers) prefetch_map(maps.left);
      prefetch_map(maps.weights);
    }
    __syncthreads();
  }

  // `finish(row, end_row, column, sums)` gets 8 columns of `iterations` rows, which lie `rows_at_once` apart.
  template <class Finish>
  INGOT_INLINE void run(const Finish& finish) const {
    const u32 row_tiles = row_tiles_of(operands_).count();
    const u32 count = (row_tiles * column_tiles() + gridDim.x - 1 - blockIdx.x) / gridDim.x;
    if (count == 0) return;
    const u32 warp = __shfl_sync(~0U, threadIdx.x / warp_size, 0);
    if (warp < multipliers) {
      multiply_tiles(count, warp, finish);
    } else if (warp == loader) {
      load_tiles(count, row_tiles);
    }
    finish_tiles(count, warp, finish);
  }

 private:
  static constexpr int tile_rows = PersistentTiling::rows, tile_depth = PersistentTiling::depth;
  static constexpr int tile_columns = tiling.columns, part_columns = tile_columns / parts;
  static constexpr int unit_rows = iterations * PersistentTiling::rows_at_once, own_slabs = tiling.own_slabs;
  static_assert(own_slabs < part_columns / 64 && (own_slabs == 0 || unit_rows <= 16));
  static constexpr int stages = tiling.stages();
  static constexpr int warps = PersistentTiling::threads / warp_size;
  static constexpr int multipliers = 8, loader = multipliers, finishers = warps - multipliers - 1;
  static constexpr int known_tiles = 16;  // More than the loader can be ahead of the epilogue.

  struct Tile {
    RowTile rows;
    u32 column;
  };
  struct Stage {
    OperandTile<T, tile_rows, tile_depth> left;
    OperandTile<T, tile_columns, tile_depth> weights;
  };
  struct Shared {
    Stage ring[stages];
    OperandTile<T, tile_rows, tile_columns> sums;
    Tile tiles[known_tiles];
    MemoryBarrier full[stages], empty[stages], has_sums, has_room;
  };
  static_assert(sizeof(Shared) <= tiling.shared_bytes());

  // A place in the ring, and whether it has gone round an odd number of times.
  struct Cursor {
    u32 stage = 0, parity = 0;
    INGOT_INLINE void advance() {
      parity ^= stage + 1 == stages ? 1 : 0;
      stage = stage + 1 == stages ? 0 : stage + 1;
    }
  };
  using Accumulators = f32[tile_columns / 8][4];

  INGOT_INLINE static Shared& shared() { return *shared_memory<Shared>(); }
  INGOT_INLINE static u32 lane() { return threadIdx.x % warp_size; }
  INGOT_INLINE static auto row_tiles_of(const GemmOperands<T>& operands) {
    return RowTiles<T, tile_rows, form.is_grouped>(operands);
  }

  INGOT_INLINE u32 width() const { return operands_.columns / parts; }
  INGOT_INLINE u32 column_tiles() const { return (width() + part_columns - 1) / part_columns; }
  INGOT_INLINE bool has_weights(const Tile& tile) const {
    return !form.is_grouped || tile.rows.group < operands_.groups;
  }
  INGOT_INLINE u32 steps_of(const Tile& tile) const {
    return has_weights(tile) ? (operands_.depth + tile_depth - 1) / tile_depth : 1;
  }

  // Tiles go down a band of rows and then across, so that those in flight share their operands in the cache.
  INGOT_INLINE Tile tile_at(u32 index, u32 row_tiles) const {
    constexpr u32 band = 16;
    const u32 top = index / (band * column_tiles()) * band;
    const u32 height = min(band, row_tiles - top);
    const u32 within = index % (band * column_tiles());
    return {row_tiles_of(operands_)[top + within % height], within / height * part_columns};
  }

  // Loading.

  // A lane copies one vector in each fourth row. Its places count 16 bytes.
  struct Gather {
    static constexpr u32 absent = ~0U;
    u32 places[tile_rows / 4];

    INGOT_INLINE Gather(const GemmOperands<T>& operands, const RowTile& rows) {
#pragma unroll
      for (int i = 0; i < tile_rows / 4 && form.gathers; ++i) {
        const u32 row = rows.first + 4 * i + lane() / 8;
        const i32 source = row < rows.end ? operands.sources[row] : -1;
        places[i] = source < 0 ? absent : source * static_cast<u32>(operands.left_stride / 8);
      }
    }

    INGOT_INLINE void start(const GemmOperands<T>& operands, Stage& stage, u32 first_k) const {
      const u32 k = lane() % 8 * 8;
      const T* const from = operands.left + first_k + k;
#pragma unroll
      for (int i = 0; i < tile_rows / 4; ++i) {
        start_copy(stage.left.at(i % 2 * 4 + lane() / 8, k) + i / 2 * 8 * tile_depth,
                   from + u64{places[i]} * 8, places[i] != absent && first_k + k < operands.depth);
      }
    }
  };

  INGOT_INLINE void load_tiles(u32 count, u32 row_tiles) const {
    Cursor next;
#pragma unroll 1
    for (u32 turn = 0; turn < count; ++turn) {
      const Tile tile = tile_at(turn * gridDim.x + blockIdx.x, row_tiles);
      if (lane() == 0) shared().tiles[turn % known_tiles] = tile;
      const Gather gather(operands_, tile.rows);
#pragma unroll 1
      for (u32 step = 0; step < steps_of(tile); ++step, next.advance()) {
        Stage& stage = shared().ring[next.stage];
        MemoryBarrier& full = shared().full[next.stage];
        shared().empty[next.stage].wait(next.parity ^ 1);
        if (lane() == 0) start_boxes(tile, step * tile_depth, stage, full);
        if constexpr (form.gathers) {
          gather.start(operands_, stage, step * tile_depth);
          full.arrive_after_copies();
        }
        __syncwarp();
      }
    }
  }

  INGOT_INLINE void start_boxes(const Tile& tile, u32 k, Stage& stage, MemoryBarrier& full) const {
    full.arrive_expecting(form.gathers ? sizeof stage.weights : sizeof stage);
    if (!form.gathers) start_box_copy(&stage.left, maps_.left, k, tile.rows.first, 0, 0, full);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 column = tile.column + half * (parts == 2 ? width() : tile_columns / 2);
      start_box_copy(stage.weights.slabs[0][half * tile_columns / 2], maps_.weights, k, column,
                     has_weights(tile) ? tile.rows.group : 0, 0, full);
    }
  }

  // Multiplying.

  INGOT_INLINE static void release(u32 stage) {
    if (lane() == 0) shared().empty[stage].arrive();
  }

  template <bool adds>
  INGOT_INLINE static void start_step(Accumulators& sums, u32 stage, u32 first_row) {
    const auto left = wgmma::Descriptor::of(shared().ring[stage].left.slabs[0][first_row]);
    const auto weights = wgmma::Descriptor::of(&shared().ring[stage].weights);
    if constexpr (form.gathers) show_to_warp_groups();
    wgmma::fence();
    wgmma::multiply<T, adds>(sums, left, weights);
#pragma unroll
    for (u32 bytes = 32; bytes < 128; bytes += 32)
      wgmma::multiply<T, true>(sums, left + bytes, weights + bytes);
    wgmma::commit();
  }

  // The first step's operands have come.
  INGOT_INLINE static void multiply(Accumulators& sums, u32 steps, u32 first_row, Cursor& next) {
    start_step<false>(sums, next.stage, first_row);
#pragma unroll 1
    for (u32 step = 1; step < steps; ++step) {
      const u32 previous = next.stage;
      next.advance();
      shared().full[next.stage].wait(next.parity);
      start_step<true>(sums, next.stage, first_row);
      wgmma::wait<1>();
      release(previous);
    }
    wgmma::wait<0>();
    wgmma::pin(sums);
    release(next.stage);
    next.advance();
  }

  INGOT_INLINE static void skip(Accumulators& sums, u32 steps, Cursor& next) {
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step, next.advance()) {
      shared().full[next.stage].wait(next.parity);
      __syncwarp();
      release(next.stage);
    }
#pragma unroll
    for (int i = 0; i < tile_columns / 2; ++i) sums[i / 4][i % 4] = 0;
  }

  // Word i of a lane holds the tile's columns from 64 i + 2 lane on.
  struct Bias {
    u32 words[tile_columns / 64];
  };

  INGOT_INLINE Bias bias_of(const Tile& tile) const {
    Bias bias = {};
#pragma unroll
    for (int i = 0; i < tile_columns / 64 && form.has_bias; ++i) {
      const u32 column = tile.column + 64 * i % part_columns + 2 * lane();
      if (column < width())
        load_vector<4>(bias.words + i, operands_.bias + 64 * i / part_columns * width() + column);
    }
    return bias;
  }

  INGOT_INLINE static void hand_over(const Accumulators& sums, const Bias& bias, u32 warp) {
#pragma unroll
    for (int group = 0; group < tile_columns / 8; group += 2) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int own = group + i / 2;
        f32 low = sums[own][i % 2 * 2], high = sums[own][i % 2 * 2 + 1];
        if constexpr (form.has_bias) {
          const u32 addends = __shfl_sync(~0U, bias.words[own / 8], own % 8 * 4 + lane() % 4);
          low += unpack_half<T>(addends, 0), high += unpack_half<T>(addends, 1);
        }
        pairs[i] = pack_halves<T>(low, high);
      }
      store_matrices(shared().sums.at(16 * warp + lane() % 16, group % 8 * 8 + lane() / 16 * 8) +
                         group / 8 * tile_rows * 64,
                     pairs);
    }
    __syncwarp();
    if (lane() == 0) shared().has_sums.arrive();
  }

  template <class Finish>
  INGOT_INLINE void multiply_tiles(u32 count, u32 warp, const Finish& finish) const {
    const u32 first_row = warp / 4 * 64;
    Cursor next;
#pragma unroll 1
    for (u32 turn = 0; turn < count; ++turn) {
      shared().full[next.stage].wait(next.parity);
      const Tile tile = shared().tiles[turn % known_tiles];
      const Bias bias = bias_of(tile);
      Accumulators sums;
      if (__all_sync(~0U, has_weights(tile) && tile.rows.first + first_row < tile.rows.end)) {
        multiply(sums, (operands_.depth + tile_depth - 1) / tile_depth, first_row, next);
      } else {
        skip(sums, steps_of(tile), next);
      }
      shared().has_room.wait(turn % 2 ^ 1);
      hand_over(sums, bias, warp);
#pragma unroll 1
      for (int unit = 0; unit < 16 / unit_rows * own_slabs; ++unit)
        finish_unit(tile, 16 * warp + unit * unit_rows % 16, unit * unit_rows / 16, finish);
    }
  }

  // The epilogue.

  template <class Finish>
  INGOT_INLINE void finish_unit(const Tile& tile, u32 first_row, u32 slab, const Finish& finish) const {
    if (tile.rows.first + first_row >= tile.rows.end || tile.column + slab * 64 >= width()) return;
    const u32 row = first_row + lane() / 8, column = slab * 64 + lane() % 8 * 8;
    Sums sums;
#pragma unroll
    for (int vector = 0; vector < parts * iterations; ++vector) {
      const T* from = shared().sums.at(row + vector % iterations * PersistentTiling::rows_at_once,
                                       column + vector / iterations * part_columns);
      sums[vector / iterations][vector % iterations] = load<8, aligned>(from, Whole{true});
    }
    finish(tile.rows.first + row, tile.rows.end, tile.column + column, sums);
  }

  template <class Finish>
  INGOT_INLINE void finish_tile(u32 turn, u32 worker, u32 workers, const Finish& finish) const {
    constexpr int slabs = part_columns / 64 - own_slabs;
    const Tile tile = shared().tiles[turn % known_tiles];
#pragma unroll 1
    for (u32 unit = worker; unit < tile_rows / unit_rows * slabs; unit += workers)
      finish_unit(tile, unit / slabs * unit_rows, own_slabs + unit % slabs, finish);
  }

  template <class Finish>
  INGOT_INLINE void finish_tiles(u32 count, u32 warp, const Finish& finish) const {
#pragma unroll 1
    for (u32 turn = warp <= loader ? count - 1 : 0; turn < count; ++turn) {
      const bool is_last = turn + 1 == count;
      is_last ? __syncthreads() : shared().has_sums.wait(turn % 2);
      finish_tile(turn, is_last ? warp : warp - loader - 1, is_last ? warps : finishers, finish);
      __syncwarp();
      if (lane() == 0 && !is_last) shared().has_room.arrive();
    }
  }

  const GemmOperands<T> operands_;
  const GemmMaps& maps_;
};

}  // namespace ingot::cuda
