// Exponentials, logarithms and the functions made of them, for float32 vectors.
#pragma once

#include "kernels/cpu/fitted.h"
#include "kernels/erf_fraction.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace fitted {

constexpr f32 log2_e = 0x1.715476p0f;
constexpr f32 ln2 = 0x1.62e430p-1f;
constexpr f32 ln2_rest = -0x1.05c610p-29f;

INGOT_INLINE Floats minus_multiple_of_ln2(Floats x, Floats n) {
  return fma(n, splat(-ln2_rest), fma(n, splat(-ln2), x));
}

// For |x| <= ln(2) / 2.
INGOT_INLINE Floats small_exp(Floats x) {
  return polynomial(x, {1.0f, 0.999999702f, 0.499991477f, 0.166676491f, 0.0418982469f, 0.00828968454f});
}

// n * ln(2) + log(1 + x), for 1 + x between sqrt(1/2) and sqrt(2).
INGOT_INLINE Floats small_log1p(Floats x, Floats n) {
  const Floats tail = polynomial(x, {-0.499999911f, 0.333339483f, -0.250017822f, 0.199621513f, -0.165701091f,
                                     0.149169251f, -0.143093601f, 0.0873943046f});
  return fma(n, splat(ln2), fma(x * x, tail, x));
}

// The n that brings a positive normal x * 2^-n between sqrt(1/2) and sqrt(2).
INGOT_INLINE Vec<i32> centred_exponent(Floats x) {
  constexpr u32 sqrt_half = 0x3f3504f3;
  return bit_cast<i32>(bit_cast<u32>(x) - sqrt_half) >> 23;
}

INGOT_INLINE Floats lower_exponent(Floats x, Vec<i32> n) {
  return bit_cast<f32>(bit_cast<u32>(x) - (bit_cast<u32>(n) << 23));
}

// log(x * 2^extra), for a positive normal x.
INGOT_INLINE Floats normal_log(Floats x, Vec<i32> extra) {
  const Vec<i32> n = centred_exponent(x);
  return small_log1p(lower_exponent(x, n) - 1.0f, convert<f32>(n + extra));
}

// Corrects `logarithm` where its argument is not positive and finite.
INGOT_INLINE Floats with_log_limits(Floats logarithm, Floats argument) {
  const Floats at_edge = select(eq(argument, splat(0.0f)), splat(-infinity), splat(not_a_number));
  const Floats positive = select(lt(argument, splat(infinity)), logarithm, argument);
  return select(lt(splat(0.0f), argument), positive, at_edge);
}

// log2(x) to 36 bits, for a positive finite x. That is enough for any power that does not overflow.
INGOT_INLINE Vec<f64> wide_log2(Floats x) {
  const Mask is_tiny = lt(x, splat(0x1p-126f));
  const Floats normal = select(is_tiny, x * 0x1p23f, x);
  const Vec<i32> n = centred_exponent(normal);
  const Vec<f64> rest = convert<f64>(lower_exponent(normal, n) - 1.0f);
  const Vec<f64> ratio = polynomial(
      rest, {1.4426950408687, -0.7213475208688, 0.48089836139561, -0.36067367481919, 0.28853729345468,
             -0.2404531660611, 0.20617536026046, -0.18030059124169, 0.15876978406913, -0.14315655368686,
             0.14474862154759, -0.14283902338191, 0.077369769694546});
  return fma(rest, ratio, convert<f64>(n + (is_tiny.bits & -23)));
}

// x^y for a positive finite x.
INGOT_INLINE Floats positive_power(Floats x, Floats y) {
  const Vec<f64> exponent = at_most(at_least(convert<f64>(y) * wide_log2(x), splat(-245.0)), splat(245.0));
  const Nearest n = nearest(convert<f32>(exponent), 1, 254);
  const Vec<f64> power =
      polynomial(exponent - convert<f64>(n.whole), {1.0, 0.693147202856, 0.240226479135, 0.0555033246969,
                                                    0.00961843736636, 0.00133988748672, 0.000153533606458});
  return scale(convert<f32>(power), n.whole, n.biased);
}

// exp(|x|) / 2, which is finite a little longer than exp.
INGOT_INLINE Floats half_exp(Floats x) {
  x = at_most(abs(x), splat(170.0f));
  const Nearest n = nearest(x, log2_e, 253);
  return scale(small_exp(minus_multiple_of_ln2(x, n.whole)), n.whole - 1.0f, n.biased);
}

// From here on 1 vanishes beside a square, and the square itself may overflow.
constexpr f32 huge_side = 0x1p30f;

}  // namespace fitted

// Within 2.5 ulp.
INGOT_INLINE Floats exp(Floats x) {
  using namespace fitted;
  x = clamp(x, -170, 170);
  const Nearest n = nearest(x, log2_e, 254);
  return scale(small_exp(minus_multiple_of_ln2(x, n.whole)), n.whole, n.biased);
}

// Within 2.5 ulp, and exact for whole numbers.
INGOT_INLINE Floats exp2(Floats x) {
  using namespace fitted;
  x = clamp(x, -245, 245);
  const Nearest n = nearest(x, 1, 254);
  return scale(small_exp((x - n.whole) * ln2), n.whole, n.biased);
}

// Within 2 ulp.
INGOT_INLINE Floats expm1(Floats x) {
  using namespace fitted;
  const Floats bounded = clamp(x, -20, 89);
  const Nearest n = nearest(bounded, log2_e, 126);
  const Floats rest = minus_multiple_of_ln2(bounded, n.whole);
  const Floats tail =
      polynomial(rest, {0.49999997f, 0.166665465f, 0.0416674353f, 0.00836627185f, 0.00138706958f});
  const Floats half_power = bit_cast<f32>(n.biased << 23);  // The whole power could overflow.
  const Floats half = fma(half_power, fma(rest * rest, tail, rest), half_power - 0.5f);
  return select(lt(abs(x), splat(0x1p-25f)), x, half + half);
}

// Within 3 ulp, and never beyond 1. It is -e / (e + 2) for e = expm1(-2|x|).
INGOT_INLINE Floats tanh(Floats x) {
  using namespace fitted;
  const Floats negative = at_least(-abs(x), splat(-10.0f));
  const Nearest n = nearest(negative, 2 * log2_e, 127);
  const Floats rest = fma(n.whole, splat(-ln2 / 2), negative);
  const Floats ratio =
      polynomial(rest, {2.0f, 1.99999988f, 1.33332372f, 0.666678965f, 0.267720699f, 0.0887724534f});
  const Floats power = bit_cast<f32>(n.biased << 23);
  const Floats e = fma(power * rest, ratio, power - 1.0f);
  return copysign(e / (e + 2.0f), x);
}

// Within 7 ulp, and never beyond 1.
INGOT_INLINE Floats erf(Floats x) {
  using namespace fitted;
  constexpr ErfFraction fraction;
  x = clamp(x, -ErfFraction::saturated, ErfFraction::saturated);
  return x * polynomial(x * x, fraction.numerator) / polynomial(x * x, fraction.denominator);
}

// Within 6 ulp. It is exp(-x^2) / (1 + 2|x|) times a function that hardly varies.
INGOT_INLINE Floats erfc(Floats x) {
  using namespace fitted;
  const Floats size = at_most(abs(x), splat(10.1f)), square = size * size;
  const Floats ratio =
      polynomial((size - 2.0f) / (size + 2.0f),
                 {1.27697839f, -0.0927639809f, -0.166031425f, 0.164055347f, -0.0542042995f, -0.00805987602f,
                  0.00863168438f, 0.00131352533f, -0.00122993078f, -0.000400579586f}) /
      fma(size, splat(2.0f), splat(1.0f));
  const Floats tail =
      exp(-square) * fma(ratio, fma(-size, size, square), ratio);  // Mends the square's rounding.
  return select(lt(x, splat(0.0f)), 2.0f - tail, select(eq(x, splat(0.0f)), splat(1.0f), tail));
}

// Within 1.5 ulp.
INGOT_INLINE Floats log(Floats x) {
  using namespace fitted;
  constexpr u32 smallest_normal = 0x00800000;
  constexpr u32 normal_count = 0x7f000000;
  if (all(lt(bit_cast<u32>(x) - smallest_normal, splat(normal_count)))) [[likely]]
    return normal_log(x, splat(0));
  const Mask is_tiny = lt(x, splat(0x1p-126f));
  return with_log_limits(normal_log(select(is_tiny, x * 0x1p23f, x), is_tiny.bits & -23), x);
}

// Within 2 ulp.
INGOT_INLINE Floats log1p(Floats x) {
  using namespace fitted;
  const Floats sum = x + 1.0f;
  const Vec<i32> n = centred_exponent(sum);
  // (x + 1) * 2^-n - 1, without the rounding in `sum`. The factor 4 keeps 2^-n normal.
  const Floats rest = lower_exponent(x, n) + fma(lower_exponent(splat(4.0f), n), splat(0.25f), splat(-1.0f));
  return with_log_limits(copysign(small_log1p(rest, convert<f32>(n)), x), sum);
}

// Within 1 ulp, and exact for powers of the base.
INGOT_INLINE Floats log2(Floats x) { return fitted::with_log_limits(convert<f32>(fitted::wide_log2(x)), x); }
INGOT_INLINE Floats log10(Floats x) {
  constexpr f64 log10_of_2 = 0.30102999566398120;
  return fitted::with_log_limits(convert<f32>(fitted::wide_log2(x) * log10_of_2), x);
}

// Within 1 ulp, and exact where a float can hold the result.
INGOT_INLINE Floats pow(Floats x, Floats y) {
  return fitted::with_power_limits(fitted::positive_power(abs(x), y), x, y);
}

// Within 3.5 ulp.
INGOT_INLINE Floats sinh(Floats x) {
  using namespace fitted;
  const Floats half = half_exp(x);
  const Floats small = odd_polynomial(abs(x), {0.16666716f, 0.0083302837f, 0.00020372196f});
  return copysign(select(lt(abs(x), splat(1.0f)), small, half - 0.25f / half), x);
}

// Within 3 ulp.
INGOT_INLINE Floats cosh(Floats x) {
  const Floats half = fitted::half_exp(x);
  return at_least(half + 0.25f / half, splat(1.0f));
}

// Within 3 ulp.
INGOT_INLINE Floats asinh(Floats x) {
  using namespace fitted;
  const Floats size = abs(x), square = x * x;
  const Mask is_huge = lt(splat(huge_side), size);
  const Floats logarithm = log1p(select(is_huge, size, size + square / (1.0f + sqrt(1.0f + square))));
  return copysign(select(is_huge, logarithm + ln2, logarithm), x);
}

// Within 3 ulp.
INGOT_INLINE Floats acosh(Floats x) {
  using namespace fitted;
  const Floats excess = x - 1.0f;
  const Mask is_huge = lt(splat(huge_side), x);
  const Floats logarithm = log1p(select(is_huge, x, excess + sqrt(fma(excess, excess, excess + excess))));
  return select(lt(x, splat(1.0f)), splat(not_a_number), select(is_huge, logarithm + ln2, logarithm));
}

// Within 3 ulp.
INGOT_INLINE Floats atanh(Floats x) {
  const Floats size = abs(x);
  return copysign(0.5f * log1p((size + size) / (1.0f - size)), x);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
