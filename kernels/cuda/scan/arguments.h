// What the scanning kernels and the host that launches them agree on.
#pragma once

#include "kernels/types.h"

namespace ingot::cuda {

constexpr int scan_threads = 256;
constexpr int scan_blocks = 6;   // That share a multiprocessor, where its shared memory allows.
constexpr int scan_vectors = 8;  // Of 16 bytes, for each thread.
constexpr int mask_words = 2;    // Of 32 elements, for each thread.

// A node of the tree of tiles' totals. Each word holds half of the total and a mark, so that no fence is
// needed.
struct alignas(16) TreeNode {
  u64 words[2];
};

constexpr int tree_level_bits = 5;  // A node has 32 children.
constexpr int tree_levels = 7;      // Enough for any grid.
constexpr i64 tree_nodes(i64 tiles) { return tiles + tiles / 31 + tree_levels; }

struct Scan {
  const void* in;
  void* out;
  TreeNode* tree;  // Zeros. Null if no row crosses from one tile to the next.
  i64 count;       // Elements in all rows together.
  i64 length;
  i64 tile;  // Elements for each block. With a tree, as many as it can take.
};

// Of matrices [length, width], which have `columns` in all.
struct ColumnScan {
  static constexpr int threads = 512;
  static constexpr int run = 12;  // Rows for each thread and step.
  const void* in;
  void* out;
  i64 columns, length, width;
  u32 sharers;     // Threads for each column: a power of two.
  u32 unused = 0;  // Launches are compared as bytes, so there is no padding.
};

struct Compaction {
  const bool* mask;
  i64* positions;
  TreeNode* tree;  // Zeros. Null for a single tile.
  i64 length, count;
};

}  // namespace ingot::cuda
