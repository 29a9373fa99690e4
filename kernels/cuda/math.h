// Transcendental functions. They are CUDA's own, except where those would bound a kernel that should be
// bound by memory.
#pragma once

#include "kernels/cuda/arithmetic.h"
#include "kernels/erf_fraction.h"

namespace ingot::cuda {

constexpr f32 log2_e = 0x1.715476p0f;

// Within 5 + 1.2 |x| ulp. Squaring reaches the denormals, which the instruction flushes.
INGOT_INLINE f32 exp(f32 x) {
  const f32 root = flushing_exp2(x * (log2_e / 2));
  return root * root;
}
INGOT_INLINE f64 exp(f64 x) { return ::exp(x); }

// Exact. The division branches to a far slower way for a numerator of zero, which rectifiers and masks make
// common. The stand-in gives a finite quotient over any divisor but zero.
INGOT_INLINE f32 quotient(f32 x, f32 divisor) {
  f32 numerator = x == 0 ? 0x1p-30F : x;
  asm("" : "+f"(numerator));  // Or a constant divisor moves the choice after the division.
  const f32 found = numerator / divisor;
  return x == 0 ? x * found : found;
}

// For a divisor of at least 1, with no branch. Within 2 ulp, or 6 past 2^126. The quarters keep the
// instruction's result from being flushed.
INGOT_INLINE f32 rough_quotient(f32 x, f32 divisor) {
  return x * (quick_reciprocal(divisor * 0.25F) * 0.25F);
}

// Within 8 ulp, and exactly 1 from `saturated` on. It is the CPU's rational function.
INGOT_INLINE f32 erf(f32 x) {
  const f32 square = x * x;
  f32 numerator = 0;
  f32 denominator = 0;
  constexpr ErfFraction fraction;
#pragma unroll
  for (int power = ErfFraction::terms - 1; power >= 0; --power) {
    const bool is_first = power == ErfFraction::terms - 1;
    numerator = is_first ? fraction.numerator[power] : fma(numerator, square, fraction.numerator[power]);
    denominator =
        is_first ? fraction.denominator[power] : fma(denominator, square, fraction.denominator[power]);
  }
  const f32 fitted = x * numerator * quick_reciprocal(denominator);
  return abs(x) >= ErfFraction::saturated ? ::copysignf(1, x) : fitted;
}
INGOT_INLINE f64 erf(f64 x) { return ::erf(x); }

INGOT_INLINE f32 finite_or_zero(f32 x) { return isinf(x) ? 0 : x; }

// The sum of two numbers that are given by their logarithms.
struct LogSum {
  template <class T>
  INGOT_INLINE static T combine(T a, T b) {
    return a == b && isinf(a) ? a : max(a, b) + ::log1p(exp(-abs(a - b)));
  }
};

// The other functions are found in the global namespace, under the same names.
template <class T>
INGOT_INLINE T round(T x) {
  return ::rint(x);
}

}  // namespace ingot::cuda
