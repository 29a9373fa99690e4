// The functions of x86.h for Arm, where a vector is two registers.
#pragma once

#include "kernels/cpu/instructions/portable.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// The barrier that ends a task orders streaming stores too.
INGOT_INLINE void finish_streams() {}

// Keeps the next step's loads behind this one's arithmetic. Ahead of it, they would spill the sums.
template <class Sum, int rows, int vectors>
INGOT_INLINE void finish_step(Sum (&sums)[rows][vectors]) {
#pragma unroll
  for (int i = 0; i < rows * vectors; ++i) {
    Sum& sum = sums[i / vectors][i % vectors];
    auto low = sum.lo, high = sum.hi;
    asm volatile("" : "+w"(low), "+w"(high)::"memory");
    sum.lo = low;
    sum.hi = high;
  }
}

template <class T>
constexpr bool has_masked_loads = false;

template <class T>
INGOT_INLINE Vec<T> load_some(const T* from, Mask mask) {
  return all(mask) ? load_all(from) : load_each(from, lane_bits(mask));
}

template <class T>
INGOT_INLINE void store_some(T* to, Vec<T> value, Mask mask) {
  if (all(mask)) {
    store_all(to, value);
  } else {
    store_each(to, value, lane_bits(mask));
  }
}

INGOT_INLINE Vec<f32> permute(Vec<f32> values, Vec<i32> from) {
  using Bytes = Lanes<u8, 16>;
  const auto table = same_bits<Halves<Bytes>>(values);
  const auto look_up = [&](Lanes<i32, 4> some) {
    const auto bytes = same_bits<Bytes>((some & 7) * 0x04040404 + 0x03020100);
    Bytes found;
    asm("tbl %0.16b, {%1.16b}, %3.16b\ntbx %0.16b, {%2.16b}, %4.16b"
        : "=&w"(found)
        : "w"(table.low), "w"(table.high), "w"(bytes), "w"(bytes - u8{16}));
    return found;
  };
  return same_bits<Vec<f32>>(Halves<Bytes>{look_up(from.lo), look_up(from.hi)});
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
