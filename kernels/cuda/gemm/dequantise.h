// Turns codes into pairs of 16-bit floats, with a few instructions for each pair.
#pragma once

#include "kernels/cuda/gemm/tilings.h"
#include "kernels/cuda/memory.h"

namespace ingot::cuda {

// See WeightFormat. The depth is a multiple of 64, and each part's columns of 16 if there are two.
template <class T>
struct NarrowWeights {
  const u32* codes;
  const T* factors = nullptr;
  const T* table = nullptr;
};

// The even bytes of `codes`: their bits under a wider exponent, times the difference of the biases. Infinity
// and NaN fill that exponent.
template <class T, int mantissa_bits>
INGOT_INLINE u32 widened_float8(u32 codes) {
  constexpr u32 both = 0x10001, signs = 0x8000 * both;
  constexpr u32 digits = is_same<T, f16> ? 10 : 7, bias = is_same<T, f16> ? 15 : 127;
  constexpr u32 own_bias = (1U << (6 - mantissa_bits)) - 1, full_exponent = 0x7fff >> digits << digits;
  const u32 magnitudes = codes & 0x7f * both;
  const u32 are_special = (magnitudes + (mantissa_bits == 3 ? 1 : 4) * both) & 0x80 * both;
  const u32 bits =
      (codes << 8 & signs) | magnitudes << (digits - mantissa_bits) | are_special * (full_exponent / 0x80);
  return fma_halves<T>(bits, ((2 * bias - own_bias) << digits) * both, signs);
}

// For one column and one group. Unless it `scales`, the caller does.
template <class T, WeightFormat format, bool scales>
class Dequantiser {
 public:
  // `factors` hold it in half `which`. Each lane's `table` is the bits of entry lane % 16.
  INGOT_INLINE Dequantiser(const u32* factors, int which, u32 table) : table_(table) {
    const auto doubled = [&](int i) { return __byte_perm(factors[i], 0, which == 0 ? 0x1010 : 0x3232); };
    if constexpr (format.factors() > 0) scale_ = doubled(0);
    if constexpr (format.second == WeightFormat::offsets) offset_ = doubled(1);
    if constexpr (format.second == WeightFormat::zeros) {
      shift_ = fma_halves<T>(doubled(1), one, pack_halves<T>(-surplus, -surplus));
    } else {
      shift_ = pack_halves<T>(-surplus - format.zero, -surplus - format.zero);
    }
  }

  // Steps 2 `pair` and the next, of those in `word`.
  INGOT_INLINE u32 operator()(u32 word, int pair) const {
    const u32 values = unscaled(word >> pair * format.bits());
    return scales && format.factors() > 0 ? fma_halves<T>(values, scale_, offset_) : values;
  }

 private:
  static constexpr bool is_f16 = is_same<T, f16>;
  static constexpr u32 both = 0x10001;
  static constexpr int digits = is_f16 ? 10 : 7, bias = is_f16 ? 15 : 127;
  static constexpr u32 one = (bias << digits) * both, minus_zero = 0x8000 * both;
  // A code in the mantissa of this power of two is that power plus the code.
  static constexpr u32 power = ((bias + digits) << digits) * both;
  static constexpr bool splits_bytes = format.codes == WeightFormat::int8 && !is_f16;
  static constexpr int mantissa_bits = format.codes == WeightFormat::e4m3 ? 3 : 2;
  static constexpr int surplus = splits_bytes ? -128 : 1 << digits;

  INGOT_INLINE u32 unscaled(u32 codes) const {
    if constexpr (format.codes == WeightFormat::table4) {
      return __byte_perm(__shfl_sync(~0U, table_, codes % warp_size),
                         __shfl_sync(~0U, table_, (codes >> 16) % warp_size), 0x5410);
    } else if constexpr (splits_bytes) {
      // Only 7 bits fit that mantissa. The eighth chooses between taking away 128 and 256.
      const u32 centred = fma_halves<T>(mask_and_set(codes, 0x7f * both, power), one,
                                        mask_and_set(~codes, 0x80 * both, power | minus_zero));
      return format.second != WeightFormat::zeros && format.zero == 128 ? centred
                                                                        : fma_halves<T>(centred, one, shift_);
    } else if constexpr (format.codes == WeightFormat::int4 || format.codes == WeightFormat::int8) {
      return fma_halves<T>(mask_and_set(codes, ((1U << format.bits()) - 1) * both, power), one, shift_);
    } else {
      return widened_float8<T, mantissa_bits>(codes);
    }
  }

  u32 scale_ = one, offset_ = minus_zero, shift_, table_;
};

}  // namespace ingot::cuda
