// What needs no instruction of one processor.
#pragma once

#include "kernels/cpu/arithmetic.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

template <class To, class From>
INGOT_INLINE To same_bits(From x) {
  return __builtin_bit_cast(To, x);
}

// A vector of 64-bit lanes fills two registers.
template <class Half>
struct Halves {
  Half low, high;
};

template <class T>
INGOT_INLINE Vec<T> load_all(const T* from) {
  Vec<T> value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
INGOT_INLINE void store_all(T* to, Vec<T> value) {
  __builtin_memcpy(to, &value, sizeof value);
}

#ifndef __AVX512F__

template <class T>
[[gnu::noinline]] static Vec<T> load_each(const T* from, u32 bits) {
  T values[lanes] = {};
  for (; bits != 0; bits &= bits - 1)
    __builtin_memcpy(values + __builtin_ctz(bits), from + __builtin_ctz(bits), sizeof(T));
  return load_all(values);
}

template <class T>
[[gnu::noinline]] static void store_each(T* to, Vec<T> value, u32 bits) {
  for (; bits != 0; bits &= bits - 1) {
    const T element = value[__builtin_ctz(bits)];
    __builtin_memcpy(to + __builtin_ctz(bits), &element, sizeof(T));
  }
}

// In pieces of 4, 2 and 1, because AMD's masked stores are slow and NEON has none.
template <class T>
INGOT_INLINE void store_first(T* to, Vec<T> value, Tail span) {
  Lanes<T, 4> four = value.lo;
  if (span.count & 4) {
    __builtin_memcpy(to, &four, sizeof four);
    four = value.hi;
  }
  Lanes<T, 2> two = four.lo;
  if (span.count & 2) {
    __builtin_memcpy(to + (span.count & 4), &two, sizeof two);
    two = four.hi;
  }
  const T one = two.x;
  if (span.count & 1) __builtin_memcpy(to + (span.count & 6), &one, sizeof one);
}

// x * 2^n, rounded once, for x near 1 and a whole n within 250 of 0. The low bits of `biased` hold n + 254.
INGOT_INLINE Vec<f32> scale(Vec<f32> x, Vec<f32> /*n*/, Vec<u32> biased) {
  const Vec<u32> half = biased << 22 & 0x7f800000U;
  return x * bit_cast<f32>(half) * bit_cast<f32>((biased << 23) - half);
}

#endif

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
