// Sorts short rows with a bitonic network in registers. Up to a warp shares a row, eight items to a thread.
// An item is a key and then its place in the row, so no two are equal and the order is stable.
#pragma once

#include "kernels/cuda/sort/order.h"

namespace ingot::cuda {

template <class Word>
struct NarrowItem {
  Word word;

  INGOT_INLINE static NarrowItem of(Word key, u32 place) { return {key << 8 | place}; }
  INGOT_INLINE u8 place() const { return static_cast<u8>(word); }
  INGOT_INLINE bool operator<(NarrowItem other) const { return word < other.word; }
  INGOT_INLINE NarrowItem of_partner(int lane_mask) const { return {exchange(word, lane_mask)}; }
};

struct WideItem {
  u64 key;
  u32 index;

  INGOT_INLINE static WideItem of(u64 key, u32 place) { return {key, place}; }
  INGOT_INLINE u8 place() const { return static_cast<u8>(index); }
  INGOT_INLINE bool operator<(WideItem other) const {
    return key < other.key || (key == other.key && index < other.index);
  }
  INGOT_INLINE WideItem of_partner(int lane_mask) const {
    return {exchange(key, lane_mask), exchange(index, lane_mask)};
  }
};

// Compares each of a thread's items with the one whose index differs in the bits of `mask`.
template <int... masks, class Item>
INGOT_INLINE void compare_within(Item (&items)[network_items]) {
  constexpr int steps[] = {masks...};
#pragma unroll
  for (const int mask : steps) {
#pragma unroll
    for (int i = 0; i < network_items; ++i) {
      if (i > (i ^ mask)) continue;
      const Item a = items[i], b = items[i ^ mask];
      const bool is_ordered = a < b;
      items[i] = is_ordered ? a : b;
      items[i ^ mask] = is_ordered ? b : a;
    }
  }
}

// The same between lanes, whose items pair up in order or in reverse.
template <bool is_reversed, class Item>
INGOT_INLINE void compare_across(Item (&items)[network_items], int lane_mask) {
  const bool is_lower = lane_index() < (lane_index() ^ lane_mask);
  Item others[network_items];
#pragma unroll
  for (int i = 0; i < network_items; ++i)
    others[i] = items[is_reversed ? network_items - 1 - i : i].of_partner(lane_mask);
#pragma unroll
  for (int i = 0; i < network_items; ++i)
    items[i] = (others[i] < items[i]) == is_lower ? others[i] : items[i];
}

template <class Item>
INGOT_INLINE void run_network(Item (&items)[network_items], u32 width) {
  compare_within<1, 3, 1, 7, 2, 1>(items);
  for (u32 span = 2; span <= width; span *= 2) {
    compare_across<true>(items, span - 1);
    for (u32 distance = span / 4; distance > 0; distance /= 2) compare_across<false>(items, distance);
    compare_within<4, 2, 1>(items);
  }
}

template <class Order, bool has_positions>
INGOT_INLINE void sort_by_network(const Sort& sort) {
  using Bits = typename Order::Bits;
  using Narrow = NarrowItem<typename Choice<(sizeof(Bits) > 2), u64, u32>::Type>;
  using Item = typename Choice<sizeof(Bits) == 8, WideItem, Narrow>::Type;
  __shared__ u8 places[network_threads * network_items];
  begin_kernel();
  const u32 most_rows = network_threads / sort.width;
  const i64 first_row = static_cast<i64>(blockIdx.x) * most_rows;
  const u32 rows = min<i64>(sort.rows - first_row, most_rows);
  const Bits* keys = static_cast<const Bits*>(sort.keys) + first_row * sort.length;

  const u32 own_row = min(threadIdx.x / sort.width, rows - 1);
  Item items[network_items];
#pragma unroll
  for (int i = 0; i < network_items; ++i) {
    const u32 place = i * sort.width + (threadIdx.x & (sort.width - 1));
    const auto key = Order::key_of(keys[own_row * sort.length + min(place, sort.length - 1)]);
    items[i] = Item::of(place < sort.length ? key : ~decltype(key){0}, place);
  }
  run_network(items, sort.width);
#pragma unroll
  for (int i = 0; i < network_items; ++i) places[threadIdx.x * network_items + i] = items[i].place();
  __syncthreads();

  for (u32 to = threadIdx.x; to < rows * sort.keep; to += network_threads) {
    const u32 row = to / sort.keep;
    const u32 rank =
        sort.ranks == nullptr ? to % sort.keep : min<u64>(sort.ranks[first_row + row], sort.length - 1);
    const u32 place = places[row * sort.width * network_items + rank];
    static_cast<Bits*>(sort.values)[first_row * sort.keep + to] = keys[row * sort.length + place];
    if constexpr (has_positions) {
      sort.positions[first_row * sort.keep + to] =
          sort.origins == nullptr ? place : sort.origins[(first_row + row) * sort.length + place];
    }
  }
}

}  // namespace ingot::cuda
