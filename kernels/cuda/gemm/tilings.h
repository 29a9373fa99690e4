// How the GEMM kernels cut up a product. The compiler, the host and the GPU all read this.
#pragma once

#include "kernels/cuda/tensor_map.h"

namespace ingot::cuda {

// What a GEMM does beyond multiplying two matrices.
struct GemmForm {
  // With 2, the epilogue gets each column of the left half together with its partner in the right half.
  int parts = 1;
  bool has_bias = false;
  bool is_grouped = false;    // Runs of rows each have their own weights.
  bool gathers = false;       // The left operand's rows are picked through a table.
  bool has_prologue = false;  // The left operand is one row, which each block computes for itself.
};

// A block of the streaming kernel takes `rows` x `columns` results, `depth` terms at a step.
struct StreamTiling {
  static constexpr int threads = 256;
  int rows, columns, depth;
  int stages;
  int slices;            // Of a step's depth, each for warps of its own.
  bool has_ring = true;  // Otherwise its stages are in registers.
  int coded_bytes = 0;   // Of a stage's quantised weights, for the kernel with warp groups.

  [[nodiscard]] constexpr bool has_warp_groups() const { return coded_bytes != 0; }
  [[nodiscard]] constexpr int shared_bytes() const {
    const int operands =
        has_ring ? stages * (rows * depth * 2 + (has_warp_groups() ? coded_bytes : columns * depth * 2)) : 0;
    const int sums = slices * (rows < 8 ? 8 : rows) * (columns + 4) * 4;
    constexpr int barriers = 128;
    return (operands > sums ? operands : sums) + (has_warp_groups() ? barriers : 0);
  }
  // A prologue's row follows that, in whole steps.
  [[nodiscard]] constexpr int row_bytes(int length) const { return (length + depth - 1) / depth * depth * 2; }

  // In the epilogue a thread takes `iterations` vectors of `lanes` consecutive columns from each part.
  [[nodiscard]] constexpr int lanes(int parts) const {
    const int each = rows * columns / parts / threads;
    return each < 1 ? 1 : (each > 8 ? 8 : each);
  }
  [[nodiscard]] constexpr int iterations(int parts) const {
    return (rows * columns / parts / lanes(parts) + threads - 1) / threads;
  }
  [[nodiscard]] constexpr int sums_per_thread(int parts) const {
    return parts * iterations(parts) * lanes(parts);
  }
  [[nodiscard]] constexpr int rows_at_once(int parts) const {
    return threads * lanes(parts) * parts / columns;
  }
};

// Quantised weights lie in tiles of 16 columns by 64 steps, as a warp's lanes take them. Lane 4 c + t has
// steps 16 t to 16 t + 15 of column c and then of column c + 8, in words whose lower half holds the even
// steps. They are [tiles of columns][tiles of steps][16-byte vectors of a lane][lanes]. The factors are pairs
// of 16-bit floats for those two columns: [tiles of columns][groups][c][the scale, and the negated zero point
// or the offset].
struct WeightFormat {
  static constexpr int tile_columns = 16, tile_depth = 64;
  enum Codes : u8 { int4, table4, int8, e4m3, e5m2 };  // Integers count from 0.
  enum Second : u8 { none, zeros, offsets };

  Codes codes;
  int group;  // 0 for the whole depth.
  int zero;   // Unless there are `zeros`.
  bool has_scales;
  Second second;

  [[nodiscard]] constexpr int bits() const { return codes == int4 || codes == table4 ? 4 : 8; }
  [[nodiscard]] constexpr int factors() const { return second != none ? 2 : (has_scales ? 1 : 0); }
  // A tile's factors in shared memory: for all its steps, or for each 16.
  [[nodiscard]] constexpr int tile_groups() const { return group % tile_depth == 0 ? 1 : 4; }
  [[nodiscard]] constexpr int tile_bytes() const {
    return tile_columns * (tile_depth * bits() / 8 + tile_groups() * (second != none ? 4 : 2));
  }
};

// How the blocks of the streaming kernel share one tile's depth.
struct DepthSplit {
  u32 blocks;
  u32 steps;       // For each of them.
  u64 reciprocal;  // 2^32 / blocks, rounded up. A division would delay every block's first load.
  void* partials;  // StreamTiling::sums_per_thread words for each thread of each block.
  u32* arrivals;   // A zero for each tile, and left so.
  // The weights will be out of the cache before they are read again, so they should not displace the rest.
  u64 reads_once;  // A whole word, since launches are compared as bytes.
};

// For the kernel with warp groups. A box has a tile's rows.
struct MappedSplit {
  TensorMap left;
  DepthSplit split;
};

// A block of the persistent kernel takes tiles of 128 x `columns` results, 64 terms at a step.
struct PersistentTiling {
  static constexpr int threads = 384;
  static constexpr int rows = 128, depth = 64;
  static constexpr int rows_at_once = 4;  // For a warp in the epilogue, where a thread takes 8 columns.
  int columns;
  int iterations = 1;  // Of a thread in the epilogue, whose loads are in flight together.
  int own_slabs =
      0;  // Of 64 columns. The multiplying warps run their epilogue, where it would keep them waiting.

  [[nodiscard]] constexpr int stages() const { return columns > 128 ? 3 : 6; }
  [[nodiscard]] constexpr int shared_bytes() const {
    constexpr int barriers_and_tiles = 1024;
    return (stages() * (rows + columns) * depth + rows * columns) * 2 + barriers_and_tiles;
  }
};

// Their boxes have a tile's rows of the left operand, and half a tile's columns of the weights.
struct GemmMaps {
  TensorMap left, weights;
};

}  // namespace ingot::cuda
