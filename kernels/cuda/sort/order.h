// The order of each element type as one of unsigned keys, and the warp's part in counting their digits.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/sort/arguments.h"
#include "kernels/cuda/warp.h"

namespace ingot::cuda {

// Kernels move an element's own bits and derive its key when they need it, since elements that differ may
// have equal keys: NaN of any sign and payload is the largest value, and the two zeros are equal.
template <class T, bool descending>
struct Order {
  using Element = T;
  using Key = typename Choice<sizeof(T) == 8, u64, u32>::Type;
  using Bits = typename Choice<(sizeof(T) > 2), Key, typename Choice<sizeof(T) == 2, u16, u8>::Type>::Type;
  static constexpr int digits = sizeof(T);
  static constexpr int most_items = most_sort_items(sizeof(T));

  INGOT_INLINE static Key key_of(Key bits) {
    Key key = bits;
    if constexpr (is_same<T, bool>) {
      key = bits != 0 ? last : 0;
    } else if constexpr (is_real<Value<T>>) {
      const Key magnitude = bits & (sign - 1);
      key = magnitude > infinity ? last : (bits >= sign ? infinity - magnitude : infinity + magnitude);
    } else if constexpr (is_signed<T>) {
      key = bits ^ sign;
    }
    return descending ? key ^ last : key;
  }

  INGOT_INLINE static u32 digit_of(Key key, int digit) { return key >> digit * digit_bits & (radix - 1); }

  // One of the two that no other precedes.
  INGOT_INLINE static Value<T> first_of(Value<T> a, Value<T> b) {
    if constexpr (descending) {
      return max(a, b);
    } else if constexpr (is_real<Value<T>>) {
      return ::fmin(a, b);
    } else {
      return min(a, b);
    }
  }

  // An element whose key has every bit set. A stable sort leaves it at the end, whatever the digit.
  INGOT_INLINE static constexpr Key padding() {
    if constexpr (is_real<Value<T>>) {
      return descending ? sign | infinity : last;
    } else {
      return (descending ? 0 : last) ^ (is_signed<T> ? sign : 0);
    }
  }
  INGOT_INLINE static Value<T> padding_value() {
    return Pack<T, 8 / sizeof(T)>{{static_cast<u32>(padding()), static_cast<u32>(u64{padding()} >> 32)}}[0];
  }

 private:
  static constexpr Key sign = Key{1} << (8 * sizeof(T) - 1);
  static constexpr Key last = sign | (sign - 1);
  static constexpr int fraction_bits =
      is_same<T, f64> ? 52 : (is_same<T, f32> ? 23 : (is_same<T, f16> ? 10 : 7));
  static constexpr Key infinity = (sign - 1) >> fraction_bits << fraction_bits;
};

// The elements `first`, `first + step` and so on, with `padding` for those from `end` on.
template <int step, class T, class Word, int count>
INGOT_INLINE void load_strided(Word (&to)[count], const T* from, u32 first, u32 end, Word padding) {
  const T* own = pinned_global(from + first);
  const i32 room = pinned(static_cast<i32>(end - first));
#pragma unroll
  for (int i = 0; i < count; ++i) to[i] = i * step < room ? own[i * step] : padding;
}

// A lane's share of a table that has a count for each value of a digit.
struct alignas(16) LaneCounts {
  static constexpr int size = radix / warp_size;
  u32 at[size];

  INGOT_INLINE static LaneCounts& of(u32* table) {
    return reinterpret_cast<LaneCounts*>(table)[lane_index()];
  }

  // Turns each count into the sum of all that precede it in the table.
  INGOT_INLINE LaneCounts starts() const {
    LaneCounts starts;
    u32 sum = 0;
#pragma unroll
    for (int i = 0; i < size; ++i) starts.at[i] = sum, sum += at[i];
    const u32 before = sum_of_earlier_lanes(sum);
#pragma unroll
    for (int i = 0; i < size; ++i) starts.at[i] += before;
    return starts;
  }
};

// The front of a block's shared memory: a table of counts for the block, and one for each warp.
struct DigitTables {
  u32* block = shared_memory<u32>();

  INGOT_INLINE u32* of_warp(u32 warp) const { return block + (1 + warp) * radix; }
  INGOT_INLINE u32* own() const { return of_warp(warp_index()); }
  INGOT_INLINE u32* end() const { return of_warp(warp_count()); }

  INGOT_INLINE void clear_own() const {
    __syncwarp();
    LaneCounts::of(own()) = {};
    __syncwarp();
  }
};

}  // namespace ingot::cuda
