// A block's stable sort of a tile of keys by one digit, and the radix sort of rows that fit in a tile.
//
// Each warp takes a stretch of the tile, 32 keys at a time. Ballots tell a lane which others hold its digit,
// and the warp's table how many came before. Sums over the warps and digits then give each key its place.
#pragma once

#include "kernels/cuda/sort/order.h"

namespace ingot::cuda {

INGOT_INLINE u32 lanes_with_digit(u32 digit) {
  u32 lanes = ~0U;
#pragma unroll
  for (int bit = 0; bit < digit_bits; bit += 2) lanes = lanes_that_agree(lanes, digit, 1U << bit);
  return lanes;
}

// The slots past `count` are padding, which stays at the end.
template <class Order>
class Tile {
 public:
  using Key = typename Order::Key;
  using Bits = typename Order::Bits;

  INGOT_INLINE Tile(u32 items, u32 count)
      : items_(items),
        first_slot_(warp_index() * warp_size * items + lane_index()),
        end_(min(count, first_slot_ + items * warp_size)) {}

  // Shared memory for a tile in its new order.
  INGOT_INLINE Bits* staged_keys() const { return reinterpret_cast<Bits*>(tables.end()); }
  INGOT_INLINE u32* staged_origins() const {
    return reinterpret_cast<u32*>(staged_keys() + blockDim.x * items_);
  }

  INGOT_INLINE void load(const Bits* from) {
    load_strided<warp_size>(bits_, from, first_slot_, end_, Order::padding());
  }
  INGOT_INLINE void load_staged() {
    each([&](int i) { bits_[i] = staged_keys()[slot(i)]; });
  }

  // The bits in which some of the thread's keys differ from `key`.
  INGOT_INLINE Key differences_from(Key key) const {
    Key differences = 0;
    each([&](int i) { differences |= slot(i) < end_ ? Order::key_of(bits_[i]) ^ key : 0; });
    return differences;
  }

  // Hands `counted` each value of the digit and the number of slots that hold it.
  template <class Counted>
  INGOT_INLINE void count(int digit, Counted counted) {
    tables.clear_own();
    u32* own = tables.own();
    each([&](int i) {
      const u32 value = Order::digit_of(Order::key_of(bits_[i]), digit);
      const u32 peers = lanes_with_digit(value);
      const u32 rank = own[value] + count_earlier(peers);
      __syncwarp();
      if (peers >> lane_index() == 1) own[value] = rank + 1;
      __syncwarp();
      places_[i] = rank * radix + value;
    });
    __syncthreads();
    for (u32 value = threadIdx.x; value < radix; value += blockDim.x) {
      u32 sum = 0;
#pragma unroll 4
      for (u32 warp = 0; warp < warp_count(); ++warp) {
        const u32 count = tables.of_warp(warp)[value];
        tables.of_warp(warp)[value] = sum;
        sum += count;
      }
      tables.block[value] = sum;
      counted(value, sum);
    }
    __syncthreads();
  }

  // After `count`. The first warp's table then holds the place at which each value starts.
  INGOT_INLINE void stage_keys() {
    const LaneCounts totals = LaneCounts::of(tables.block);
    LaneCounts starts = totals.starts();
    const LaneCounts earlier_warps = LaneCounts::of(tables.own());
#pragma unroll
    for (int i = 0; i < LaneCounts::size; ++i) starts.at[i] += earlier_warps.at[i];
    LaneCounts::of(tables.own()) = starts;
    __syncwarp();
    const u32* own = tables.own();
    Bits* staged = staged_keys();
    each([&](int i) {
      places_[i] = own[places_[i] % radix] + places_[i] / radix;
      staged[places_[i]] = static_cast<Bits>(bits_[i]);
    });
  }

  // After `stage_keys`. If `from` is null, the origins count up from `first`.
  INGOT_INLINE void stage_origins(const u32* from, u32 first) const {
    u32 origins[Order::most_items];
    if (from == nullptr) {
#pragma unroll
      for (int i = 0; i < Order::most_items; ++i) origins[i] = first + slot(i);
    } else {
      load_strided<warp_size>(origins, from, first_slot_, end_, 0U);
    }
    put_origins(origins);
  }
  INGOT_INLINE void restage_origins() const {
    u32 origins[Order::most_items] = {};
    each([&](int i) { origins[i] = staged_origins()[slot(i)]; });
    __syncthreads();
    put_origins(origins);
  }

  DigitTables tables;

 private:
  INGOT_INLINE u32 slot(int item) const { return first_slot_ + item * warp_size; }

  template <class Visit>
  INGOT_INLINE void each(Visit visit) const {
#pragma unroll
    for (int i = 0; i < Order::most_items; ++i) {
      if (i >= items_) break;
      visit(i);
    }
  }

  INGOT_INLINE void put_origins(const u32 (&origins)[Order::most_items]) const {
    u32* staged = staged_origins();
    each([&](int i) { staged[places_[i]] = origins[i]; });
  }

  u32 items_, first_slot_, end_;
  Key bits_[Order::most_items];
  u32 places_[Order::most_items];
};

// A bit for each digit that is not zero in some thread's `differences`. Every thread must come here, once.
template <class Order>
INGOT_INLINE u32 varying_digits(typename Order::Key differences) {
  __shared__ u32 of_warps[most_sort_threads / warp_size];
  u32 digits = 0;
#pragma unroll
  for (int digit = 0; digit < Order::digits; ++digit)
    digits |= u32{Order::digit_of(differences, digit) != 0} << digit;
  digits = __reduce_or_sync(~0U, digits);
  if (lane_index() == 0) of_warps[warp_index()] = digits;
  __syncthreads();
  return __reduce_or_sync(~0U, lane_index() < warp_count() ? of_warps[lane_index()] : 0);
}

// A block for each row. Digits that all keys share are skipped.
template <class Order, bool has_positions>
INGOT_INLINE void sort_in_block(const Sort& sort) {
  using Bits = typename Order::Bits;
  begin_kernel();
  const i64 row = blockIdx.x;
  const Bits* keys = static_cast<const Bits*>(sort.keys) + row * sort.length;
  const u32* origins = sort.origins == nullptr ? nullptr : sort.origins + row * sort.length;
  Tile<Order> tile(sort.items, sort.length);
  tile.load(keys);
  const u32 varying = max(varying_digits<Order>(tile.differences_from(Order::key_of(keys[0]))), 1U);
  for (u32 digits = varying; digits != 0; digits &= digits - 1) {
    if (digits != varying) tile.load_staged();
    tile.count(__ffs(digits) - 1, [](u32 /*value*/, u32 /*count*/) {});
    tile.stage_keys();
    if constexpr (has_positions) digits == varying ? tile.stage_origins(origins, 0) : tile.restage_origins();
    __syncthreads();
  }
  for (u32 place = threadIdx.x; place < sort.keep; place += blockDim.x) {
    static_cast<Bits*>(sort.values)[row * sort.keep + place] = tile.staged_keys()[place];
    if constexpr (has_positions) sort.positions[row * sort.keep + place] = tile.staged_origins()[place];
  }
}

}  // namespace ingot::cuda
