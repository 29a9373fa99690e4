// What Clang's portable vector operations cannot say: masked memory access, permutations and scaling.
#pragma once

#include "kernels/cpu/instructions/portable.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// The types that the x86 builtins are declared with.
template <class T, int bytes>
using Register = T __attribute__((vector_size(bytes)));
using Quad = long long;

INGOT_INLINE void finish_streams() { __builtin_ia32_sfence(); }

// Keeps the next step's loads behind this one's arithmetic. Ahead of it, they would spill the sums.
template <class Sum, int rows, int vectors>
INGOT_INLINE void finish_step(Sum (&sums)[rows][vectors]) {
#pragma unroll
  for (int i = 0; i < rows * vectors; ++i) {
    Sum sum = sums[i / vectors][i % vectors];
    asm volatile("" : "+v"(sum)::"memory");
    sums[i / vectors][i % vectors] = sum;
  }
}

// AVX2 has no masks for lanes of one or two bytes.
template <class T>
constexpr bool has_masked_loads = lanes == 16 || sizeof(T) >= 4;

#ifdef __AVX512F__

template <class T>
INGOT_INLINE Vec<T> load_some(const T* from, Mask mask) {
  const u32 bits = lane_bits(mask);
  if constexpr (sizeof(T) == 1) {
    using R = Register<char, 16>;
    return same_bits<Vec<T>>(__builtin_ia32_loaddquqi128_mask(reinterpret_cast<const R*>(from), R{}, bits));
  } else if constexpr (sizeof(T) == 2) {
    using R = Register<i16, 32>;
    return same_bits<Vec<T>>(__builtin_ia32_loaddquhi256_mask(reinterpret_cast<const R*>(from), R{}, bits));
  } else if constexpr (sizeof(T) == 4) {
    using R = Register<i32, 64>;
    return same_bits<Vec<T>>(__builtin_ia32_loaddqusi512_mask(reinterpret_cast<const i32*>(from), R{}, bits));
  } else {
    using R = Register<Quad, 64>;
    const auto* quads = reinterpret_cast<const Quad*>(from);
    return same_bits<Vec<T>>(Halves<R>{__builtin_ia32_loaddqudi512_mask(quads, R{}, bits),
                                       __builtin_ia32_loaddqudi512_mask(quads + 8, R{}, bits >> 8)});
  }
}

template <class T>
INGOT_INLINE void store_some(T* to, Vec<T> value, Mask mask) {
  const u32 bits = lane_bits(mask);
  if constexpr (sizeof(T) == 1) {
    using R = Register<char, 16>;
    __builtin_ia32_storedquqi128_mask(reinterpret_cast<R*>(to), same_bits<R>(value), bits);
  } else if constexpr (sizeof(T) == 2) {
    using R = Register<i16, 32>;
    __builtin_ia32_storedquhi256_mask(reinterpret_cast<R*>(to), same_bits<R>(value), bits);
  } else if constexpr (sizeof(T) == 4) {
    __builtin_ia32_storedqusi512_mask(reinterpret_cast<i32*>(to), same_bits<Register<i32, 64>>(value), bits);
  } else {
    const auto halves = same_bits<Halves<Register<Quad, 64>>>(value);
    __builtin_ia32_storedqudi512_mask(reinterpret_cast<Quad*>(to), halves.low, bits);
    __builtin_ia32_storedqudi512_mask(reinterpret_cast<Quad*>(to) + 8, halves.high, bits >> 8);
  }
}

template <class T>
INGOT_INLINE void store_first(T* to, Vec<T> value, Tail span) {
  store_some(to, value, live(span));
}

// x * 2^n, rounded once, for x near 1 and a whole n within 250 of 0. The low bits of `biased` hold n + 254.
INGOT_INLINE Vec<f32> scale(Vec<f32> x, Vec<f32> n, Vec<u32> /*biased*/) {
  constexpr int current_rounding = 4;
  return __builtin_ia32_scalefps512_mask(x, n, x, 0xffff, current_rounding);
}

// Lane i takes the lane that the low bits of from[i] name.
INGOT_INLINE Vec<f32> permute(Vec<f32> values, Vec<i32> from) {
  return __builtin_ia32_permvarsf512(values, from);
}

#else

template <class T>
INGOT_INLINE Vec<T> load_some(const T* from, Mask mask) {
  if constexpr (sizeof(T) == 4) {
    using R = Register<i32, 32>;
    return same_bits<Vec<T>>(__builtin_ia32_maskloadd256(reinterpret_cast<const R*>(from), mask.bits));
  } else if constexpr (sizeof(T) == 8) {
    using R = Register<Quad, 32>;
    const auto* halves = reinterpret_cast<const R*>(from);
    const auto masks = same_bits<Halves<R>>(plain_cast<i64>(mask.bits));
    return same_bits<Vec<T>>(Halves<R>{__builtin_ia32_maskloadq256(halves, masks.low),
                                       __builtin_ia32_maskloadq256(halves + 1, masks.high)});
  } else {
    return all(mask) ? load_all(from) : load_each(from, lane_bits(mask));
  }
}

template <class T>
INGOT_INLINE void store_some(T* to, Vec<T> value, Mask mask) {
  if (all(mask)) {
    store_all(to, value);
  } else if constexpr (sizeof(T) == 4) {
    using R = Register<i32, 32>;
    __builtin_ia32_maskstored256(reinterpret_cast<R*>(to), mask.bits, same_bits<R>(value));
  } else {
    store_each(to, value, lane_bits(mask));
  }
}

INGOT_INLINE Vec<f32> permute(Vec<f32> values, Vec<i32> from) {
  return __builtin_ia32_permvarsf256(values, from);
}

#endif

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
