// The radix sort of long rows, least significant digit first, which reads and writes the keys once a digit.
//
// One kernel counts all digits of each row. In each pass a block then sorts a tile, publishes its counts, and
// looks back over the earlier tiles' until it meets one that knows its place in the row. Blocks start in the
// order of their numbers, so those that it waits for are running. A row skips the digits that its keys share.
#pragma once

#include "kernels/cuda/sort/tile.h"

namespace ingot::cuda {

template <class Order>
INGOT_INLINE void count_digits(const RadixSort& problem) {
  using Key = typename Order::Key;
  constexpr int batch = 8;
  __shared__ u32 counts[Order::digits * radix];
  for (u32 i = threadIdx.x; i < Order::digits * radix; i += blockDim.x) counts[i] = 0;
  begin_kernel();
  __syncthreads();
  const Sort& sort = problem.sort;
  const i64 row = blockIdx.x / sort.width;
  const auto* keys = static_cast<const typename Order::Bits*>(sort.keys) + row * sort.length;
  const Key first_key = Order::key_of(keys[0]);
  Key differences = 0;
  constexpr u32 stretch = most_sort_threads * batch;
  for (u32 first = blockIdx.x % sort.width * stretch + threadIdx.x; first < sort.length;
       first += sort.width * stretch) {
    Key bits[batch];
    // Padding swells only the last count, on which no place depends.
    load_strided<most_sort_threads>(bits, keys, first, sort.length, Order::padding());
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const Key key = Order::key_of(bits[i]);
      differences |= first + i * most_sort_threads < sort.length ? key ^ first_key : 0;
#pragma unroll
      for (int digit = 0; digit < Order::digits; ++digit)
        atomicAdd(&counts[digit * radix + Order::digit_of(key, digit)], 1U);
    }
  }
  const u32 varying = varying_digits<Order>(differences);
  if (threadIdx.x == 0) atomicOr(&problem.varying[row], varying);
  for (u32 i = threadIdx.x; i < Order::digits * radix; i += blockDim.x) {
    if (counts[i] != 0) atomicAdd(&problem.histogram[row * Order::digits * radix + i], counts[i]);
  }
}

// What a tile has published about one value of the digit: 0, then its own count plus one, then with this bit
// the place in the row after its last such key.
constexpr u32 is_placed = 1U << 31;

// The place in the row of this tile's first key with the value. Several tiles are asked at once, since many
// start in the time that one answer takes.
INGOT_INLINE u32 look_back(const volatile u32* own_progress, u32 tile) {
  constexpr int window = 8;
  u32 place = 0;
  for (u32 known = 0;;) {
    u32 answers[window];
#pragma unroll
    for (int i = 0; i < window; ++i) answers[i] = *(own_progress - i64{min(known + 1 + i, tile)} * radix);
#pragma unroll
    for (const u32 answer : answers) {
      if (answer == 0) break;
      if (answer >= is_placed) return place + (answer - is_placed);
      place += answer - 1;
      ++known;
    }
  }
}

// Leaves in the block's table what to add to a staged key's slot to get its place in the row.
INGOT_INLINE void place_tile(const DigitTables& tables, volatile u32* progress, u32* histogram, u32 tile) {
  const u32 value = threadIdx.x;
  const u32 count = value < radix ? tables.block[value] : 0;
  if (tile == 0) {
    __syncthreads();
    if (warp_index() == 0) LaneCounts::of(tables.block) = LaneCounts::of(histogram).starts();
    __syncthreads();
  }
  if (value < radix) {
    const u32 place = tile == 0 ? tables.block[value] : look_back(progress + value, tile);
    progress[value] = is_placed | (place + count);
    tables.block[value] = place - tables.of_warp(0)[value];
  }
  __syncthreads();
}

template <class Order, bool has_positions>
INGOT_INLINE void sort_by_digit(const RadixSort& problem) {
  using Bits = typename Order::Bits;
  begin_kernel();
  const Sort& sort = problem.sort;
  const int digit = static_cast<int>(problem.digit);
  const i64 row = blockIdx.x / sort.width;
  const u32 varying = max(problem.varying[row], 1U);
  if ((varying >> digit & 1) == 0) return;
  // The spare buffers take turns, such that the last pass reads the first of them.
  const bool is_first = digit == __ffs(varying) - 1;
  const int passes_left = __popc(varying >> digit) - 1;
  const int source = passes_left % 2;
  const Bits* keys = static_cast<const Bits*>(is_first ? sort.keys : problem.spare_keys[source]);
  const u32* origins = is_first ? sort.origins : problem.spare_origins[source];

  const u32 number = blockIdx.x % sort.width;
  const u32 start = number * most_sort_threads * sort.items;
  const u32 count = min(sort.length - start, most_sort_threads * sort.items);
  const i64 offset = row * sort.length + start;
  volatile u32* progress = problem.progress + (problem.digit * gridDim.x + blockIdx.x) * radix;
  Tile<Order> tile(sort.items, count);
  tile.load(keys + offset);
  tile.count(digit, [&](u32 value, u32 total) {
    if (number > 0) progress[value] = total + 1;
  });
  tile.stage_keys();
  if constexpr (has_positions) tile.stage_origins(origins == nullptr ? nullptr : origins + offset, start);
  __syncthreads();
  place_tile(tile.tables, progress, problem.histogram + (row * Order::digits + digit) * radix, number);

  const auto write_keys = [&](void* to, u32 length, auto* to_origins) {
    Bits* row_keys = pinned_global(static_cast<Bits*>(to) + row * length);
    auto* row_origins = has_positions ? pinned_global(to_origins + row * length) : nullptr;
#pragma unroll 4
    for (u32 slot = threadIdx.x; slot < count; slot += most_sort_threads) {
      const Bits bits = tile.staged_keys()[slot];
      const u32 place = slot + tile.tables.block[Order::digit_of(Order::key_of(bits), digit)];
      if (place >= length) continue;
      row_keys[place] = bits;
      if constexpr (has_positions) row_origins[place] = tile.staged_origins()[slot];
    }
  };
  if (passes_left == 0) {
    write_keys(sort.values, sort.keep, sort.positions);
  } else {
    write_keys(problem.spare_keys[source ^ 1], sort.length, problem.spare_origins[source ^ 1]);
  }
}

}  // namespace ingot::cuda
