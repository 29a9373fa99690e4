// The dot products of x86.
#pragma once

#include "kernels/cpu/library/narrow/dots.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

struct VnniDot : ByteDot {
  INGOT_INLINE static Floats add_products(Floats a, Floats b, Floats sums) {
#ifdef __AVX512F__
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
#endif
    return sums;
  }
};

// The even bytes and then the odd ones, each widened to 16 bits. Multiplying bytes directly would saturate.
struct WideningDot : ByteDot {
  static constexpr int passes = 2;
  template <class T>
  using Shorts = Lanes<T, 2 * lanes>;

  INGOT_INLINE static Floats left(const f32* words, int pass) {
    const auto pairs = same_bits<Shorts<u16>>(splat(*words));
    return same_bits<Floats>(pass == 0 ? pairs & u16{0xff} : pairs >> 8);
  }
  INGOT_INLINE static Floats right(Floats words, int pass) {
    const auto pairs = same_bits<Shorts<i16>>(words);
    return same_bits<Floats>((pass == 0 ? pairs << 8 : pairs) >> 8);
  }
  INGOT_INLINE static Floats add_products(Floats a, Floats b, Floats sums) {
    Floats products;
    asm("vpmaddwd %3, %2, %1\nvpaddd %1, %0, %0" : "+v"(sums), "=&v"(products) : "v"(a), "v"(b));
    return sums;
  }
};

#ifdef __AVX512F__
struct PairDot : FloatDot {
  INGOT_INLINE static Floats add_products(Floats a, Floats b, Floats sums) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};
#endif

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
