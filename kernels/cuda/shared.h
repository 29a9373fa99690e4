// The structs that the host and the GPU both read.
#pragma once

#include "kernels/types.h"

namespace ingot::cuda {

// One for each context, in device memory. It starts as zeros.
struct Signals {
  u32 failed_check;  // The number of the first check that failed, counted from 1.
  u32 arrived;       // Blocks waiting at the grid's barrier.
  u32 generation;    // Barriers passed.
  u32 published;     // Copies made to the mailbox.
  i64 shown;         // The value for the failed check's message.
  i64 zero;
  static constexpr int most_split_tiles = 256;
  u32 arrivals[most_split_tiles];  // See DepthSplit.
  u32 next_tile;                   // Hands out the work of a persistent kernel, which leaves it at zero.
};

// In host memory, where the host polls it.
struct Mailbox {
  u32 published;
  u32 failed_check;
  i64 shown;
  i64 item;  // Where a value that the host reads lands.
};

// The argument of the kernel `ingot_copy`. Strides count bytes.
struct Copy {
  static constexpr int max_rank = 16;
  char* to;
  const char* from;
  i64 count;
  i32 vector_bytes;  // Every address is aligned to it.
  i32 rank;
  i64 sizes[max_rank];
  i64 to_strides[max_rank];
  i64 from_strides[max_rank];
};

// The argument of the kernel `ingot_store`, which brings numbers from the host without a copy to wait for.
struct Words {
  static constexpr int most = 128;
  i64* to;
  i64 count;
  i64 values[most];
};

constexpr int most_team_values = 8;  // That a team reduces at once.
constexpr int widest_team = 512;     // Threads of one block that share a row.
constexpr int across_threads = 256;  // In a block whose teams lie across a matrix's columns.

// How a block multiplies: the tile that it takes at each step, and how many steps are in flight.
struct Tiling {
  static constexpr int threads = 256;
  int rows, columns, depth;  // The depth counts 16 bits.
  int stages;
  int slices = 1;  // Parts of a step's depth, each for warps of its own.

  [[nodiscard]] constexpr int shared_bytes() const {
    const int operands = stages * (rows + columns) * depth * 2;
    const int sums = slices * rows * (columns + 8) * 4;
    return operands > sums ? operands : sums;
  }
};

}  // namespace ingot::cuda
