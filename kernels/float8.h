// Conversions of the 8-bit floats, for the compiler and both devices. `Floats` and `Words` are f32 and u32,
// or vectors of them.
#pragma once

#include "kernels/types.h"

namespace ingot {

template <class Byte>
constexpr u32 float8_bias = (1U << (6 - Byte::mantissa_bits)) - 1;

template <class Byte, class Floats, class Words>
constexpr Floats from_float8(Words byte) {
  const Words nan = 0x7fc00000U;
  if constexpr (Byte::mantissa_bits == 0) {
    const Words power = byte == 0U ? Words(1U << 22) : Words(byte << 23);
    return __builtin_bit_cast(Floats, byte == 0xffU ? nan : power);
  } else {
    constexpr u32 digits = Byte::mantissa_bits, least_normal = (128 - float8_bias<Byte>) << 23;
    const Words magnitude = byte & 0x7fU, raised = (magnitude << (23 - digits)) + least_normal;
    const Floats subnormal = __builtin_bit_cast(Floats, raised) - __builtin_bit_cast(f32, least_normal);
    Words bits = magnitude < 1U << digits ? __builtin_bit_cast(Words, subnormal) : Words(raised - (1U << 23));
    if constexpr (digits == 2) bits = magnitude == 0x7cU ? Words(0x7f800000U) : bits;
    bits = magnitude > (digits == 2 ? 0x7cU : 0x7eU) ? nan : bits;
    return __builtin_bit_cast(Floats, Words(bits | (byte & 0x80U) << 24));
  }
}

// The nearest, with ties to even. e4m3 stops at its largest value, and e8m0 takes ties upwards.
template <class Byte, class Words, class Floats>
constexpr Words to_float8(Floats x) {
  const auto bits = __builtin_bit_cast(Words, x);
  const Words magnitude = bits & 0x7fffffffU;
  if constexpr (Byte::mantissa_bits == 0) {
    const Words exponent = magnitude == 1U << 22 ? Words(0U) : Words((magnitude + (1U << 22)) >> 23);
    return exponent > 0xffU ? Words(0xffU) : exponent;
  } else {
    constexpr u32 dropped = 23 - Byte::mantissa_bits, least_normal = (128 - float8_bias<Byte>) << 23;
    constexpr u32 limit = Byte::mantissa_bits == 2 ? 0x7cU : 0x7eU;
    // A float32 of this size has the subnormals' spacing, so adding it rounds to one of them.
    constexpr u32 spacer = least_normal + (dropped << 23);
    const Floats spaced = __builtin_bit_cast(Floats, magnitude) + __builtin_bit_cast(f32, spacer);
    const Words rounding = (magnitude >> dropped & 1U) + ((1U << (dropped - 1)) - 1);
    const Words normal = (magnitude - (least_normal - (1U << 23)) + rounding) >> dropped;
    Words byte = normal > limit ? Words(limit) : normal;
    byte = magnitude < least_normal ? Words(__builtin_bit_cast(Words, spaced) - spacer) : byte;
    byte = magnitude > 0x7f800000U ? Words(0x7fU) : byte;
    return byte | (bits >> 24 & 0x80U);
  }
}

template <class Byte>
constexpr f32 round_to_float8(f32 x) {
  return from_float8<Byte, f32>(to_float8<Byte, u32>(x));
}

}  // namespace ingot
