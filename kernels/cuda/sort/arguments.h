// What the sorting kernels and the host that launches them agree on.
#pragma once

#include "kernels/types.h"

namespace ingot::cuda {

constexpr int digit_bits = 8;
constexpr int radix = 1 << digit_bits;
constexpr int most_sort_threads = 512;

constexpr int network_threads = 128;
constexpr int network_items = 8;  // For each thread.
constexpr int longest_network = 32 * network_items;

// The most keys for one thread of a radix sort, and for one block.
constexpr int most_sort_items(i64 key_bytes) { return key_bytes == 8 ? 8 : 16; }
constexpr int longest_tile(i64 key_bytes) { return most_sort_threads * most_sort_items(key_bytes); }

// Selecting first repays itself when it leaves one element in this many.
constexpr int least_thinning = 3;

// Places `first` to `first + keep` of each row's stable order. `first` is the row's rank, or 0.
struct Sort {
  const void* keys;    // [rows, length]
  const u32* origins;  // The keys' positions in the input. If null, the keys are the input.
  const i64* ranks;    // [rows], or null. Only the network takes them.
  void* values;        // [rows, keep]
  i64* positions;      // [rows, keep], if the kernel was compiled to write them.
  i64 rows;
  u32 length, keep;
  u32 items;  // Keys for each thread of a radix sort.
  u32 width;  // Threads for each row of a network; blocks for each row of a histogram or a pass.
};

// A radix sort of rows that are longer than a tile. The three tables start as zeros.
struct RadixSort {
  Sort sort;
  void* spare_keys[2];
  u32* spare_origins[2];
  u32* varying;    // [rows]: a bit for each digit in which the keys differ.
  u32* histogram;  // [rows, digits, radix]
  u32* progress;   // [digits, rows * tiles, radix]
  i64 digit;
};

// The first `keep` of each row's stable order, but left in the order of the input; or the one of a given
// rank.
struct Select {
  const void* keys;   // [rows, length]
  const u32* groups;  // [rows, keep], ascending. If set, only the keys in these groups compete.
  const i64* ranks;   // [rows], or null.
  void* values;       // [rows, keep]
  u32* origins;       // [rows, keep], without ranks.
  i64* positions;     // [rows], with ranks.
  u32* exchange;      // [rows, exchange_words], which start as zeros, if `splits` > 1.
  u32 length, keep;
  u32 group_shift;  // A group is 2^group_shift keys.
  u32 splits;       // Blocks for each row.
};

// A histogram for each digit, a barrier, and two counts for each block.
constexpr i64 exchange_words(i64 key_bytes, i64 splits) { return key_bytes * radix + 2 + 2 * splits; }

// The key of each group that goes first. Groups start at multiples of 16 bytes, so a row's first one is short
// and its last one may be empty.
struct GroupBests {
  static constexpr int threads = 256;
  static constexpr int bytes_per_thread = 64;
  const void* keys;  // [rows, length]
  void* bests;       // [rows, groups]
  u32 length, groups;
  u32 width;   // Threads for each group: a power of two, up to a warp.
  u32 splits;  // Blocks for each row.
};

}  // namespace ingot::cuda
