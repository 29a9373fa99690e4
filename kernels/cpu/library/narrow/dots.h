// Dot products of the parts of 32-bit words, for tile.h. None saturates. Assembly lets one build hold the
// instructions that only some processors of its level have.
#pragma once

#include "kernels/cpu/library/product.h"
#include "kernels/cpu/library/tile.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Unsigned bytes on the left, and signed ones on the right.
struct ByteDot : FloatDot {
  INGOT_INLINE static Floats add(Floats a, Floats b) {
    return bit_cast<f32>(bit_cast<u32>(a) + bit_cast<u32>(b));
  }
};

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

template <class Dot>
void multiply_in_registers(const BlockProduct& product) {
  multiply_strips(multiply_strip<Operands::packed, Dot>, product);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
