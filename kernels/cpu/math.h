// Transcendental functions. The common float32 ones are inlined vector code, and the rest call libm.
//
// Error bounds are in units of the result's last place (ulp). They hold for every argument, denormals
// included, and NaN and infinities give what libm gives. A scalar gets the same bits as a lane. The
// polynomials are minimax fits for relative error.
#pragma once

#include "kernels/cpu/vector.h"
#include "kernels/erf_fraction.h"

// Plain lgamma writes a global. The names keep clear of the system header's declarations.
extern "C" float ingot_lgammaf_r(float x, int* sign) __asm__("lgammaf_r");
extern "C" double ingot_lgamma_r(double x, int* sign) __asm__("lgamma_r");

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

using Floats = Vec<f32>;

template <auto function, class T, class... More>
[[gnu::noinline]] static Vec<T> lane_by_lane(Vec<T> x, More... more) {
#pragma nounroll
  for (int lane = 0; lane < lanes; ++lane) x[lane] = function(x[lane], more[lane]...);
  return x;
}

namespace fitted {

// Coefficients start with the constant.
template <int count>
INGOT_INLINE Floats polynomial(Floats x, const f32 (&coefficients)[count]) {
  Floats sum = coefficients[count - 1];
#pragma unroll
  for (int power = count - 2; power >= 0; --power) sum = fma(sum, x, splat(coefficients[power]));
  return sum;
}

INGOT_INLINE Floats clamp(Floats x, f32 low, f32 high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

constexpr f32 infinity = __builtin_inff();
constexpr f32 log2_e = 0x1.715476p0f;
constexpr f32 ln2 = 0x1.62e430p-1f;
constexpr f32 ln2_rest = -0x1.05c610p-29f;

// The whole number nearest to x * factor. The low bits of `biased` hold it plus `bias`.
struct Nearest {
  Floats whole;
  Vec<u32> biased;
};
INGOT_INLINE Nearest nearest(Floats x, f32 factor, f32 bias) {
  const Floats shifter = 0x1.8p23f + bias;
  const Floats shifted = fma(x, splat(factor), shifter);
  return {shifted - shifter, bit_cast<u32>(shifted)};
}

INGOT_INLINE Floats minus_multiple_of_ln2(Floats x, Floats n) {
  return fma(n, splat(-ln2_rest), fma(n, splat(-ln2), x));
}

// For |x| <= ln(2) / 2.
INGOT_INLINE Floats small_exp(Floats x) {
  return polynomial(x, {1, 0.999999702f, 0.499991477f, 0.166676491f, 0.0418982469f, 0.00828968454f});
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
  const Floats at_edge = select(eq(argument, splat(0.0f)), splat(-infinity), splat(__builtin_nanf("")));
  const Floats positive = select(lt(argument, splat(infinity)), logarithm, argument);
  return select(lt(splat(0.0f), argument), positive, at_edge);
}

// Beyond this, three parts of pi no longer reduce an angle exactly enough.
constexpr f32 largest_angle = 0x1p16f;
constexpr f32 inverse_pi = 0x1.45f306p-2f;

// sin(x - n * pi), for a difference within about pi / 2, negated where `parity` is odd.
INGOT_INLINE Floats reduced_sin(Floats x, Floats n, Vec<u32> parity) {
  Floats angle = fma(n, splat(-0x1.921fb6p1f), x);
  angle = fma(n, splat(0x1.777a5cp-24f), angle);
  angle = fma(n, splat(0x1.ee59dap-49f), angle);
  const Floats square = angle * angle;
  const Floats tail = polynomial(square, {-0.166666597f, 0.00833306741f, -0.000198095455f, 2.60542402e-06f});
  return bit_cast<f32>(bit_cast<u32>(fma(square * angle, tail, angle)) ^ parity << 31);
}

INGOT_INLINE f32 libm_sin(f32 x) { return __builtin_sinf(x); }
INGOT_INLINE f32 libm_cos(f32 x) { return __builtin_cosf(x); }

template <auto exact>
INGOT_INLINE Floats with_huge_angles(Floats result, Floats x) {
  const Mask is_huge = lt(splat(largest_angle), abs(x));
  if (any(is_huge)) [[unlikely]]
    return select(is_huge, lane_by_lane<exact>(x), result);
  return result;
}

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
      polynomial(rest, {2, 1.99999988f, 1.33332372f, 0.666678965f, 0.267720699f, 0.0887724534f});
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

// Within 2.5 ulp.
INGOT_INLINE Floats sin(Floats x) {
  using namespace fitted;
  const Nearest n = nearest(abs(x), inverse_pi, 0);
  return with_huge_angles<libm_sin>(reduced_sin(abs(x), n.whole, n.biased ^ bit_cast<u32>(x) >> 31), x);
}

// Within 2.5 ulp, and exactly 1 at 0.
INGOT_INLINE Floats cos(Floats x) {
  using namespace fitted;
  const Nearest n = nearest(fma(abs(x), splat(inverse_pi), splat(0.5f)), 1, 0);
  return with_huge_angles<libm_cos>(reduced_sin(abs(x), n.whole - 0.5f, n.biased), x);
}

// The other widths and types of each function.

#define INGOT_LANEWISE(name, T)                                                     \
  template <class... More>                                                          \
  INGOT_INLINE Vec<T> name(Vec<T> x, More... more) {                                \
    return lane_by_lane<static_cast<T (*)(T, Element<More>...)>(name)>(x, more...); \
  }
#define INGOT_FITTED(name)                                     \
  INGOT_INLINE f32 name(f32 x) { return name(splat(x))[0]; }   \
  INGOT_INLINE f64 name(f64 x) { return __builtin_##name(x); } \
  INGOT_LANEWISE(name, f64)
#define INGOT_LIBM_UNARY(name)                                    \
  INGOT_INLINE f32 name(f32 x) { return __builtin_##name##f(x); } \
  INGOT_INLINE f64 name(f64 x) { return __builtin_##name(x); }    \
  INGOT_LANEWISE(name, f32) INGOT_LANEWISE(name, f64)
#define INGOT_LIBM_BINARY(name, libm)                                       \
  INGOT_INLINE f32 name(f32 a, f32 b) { return __builtin_##libm##f(a, b); } \
  INGOT_INLINE f64 name(f64 a, f64 b) { return __builtin_##libm(a, b); }    \
  INGOT_LANEWISE(name, f32) INGOT_LANEWISE(name, f64)

INGOT_FITTED(exp)
INGOT_FITTED(exp2)
INGOT_FITTED(expm1)
INGOT_FITTED(tanh)
INGOT_FITTED(erf)
INGOT_FITTED(log)
INGOT_FITTED(log1p)
INGOT_FITTED(sin)
INGOT_FITTED(cos)
INGOT_LIBM_UNARY(log2)
INGOT_LIBM_UNARY(log10)
INGOT_LIBM_UNARY(tan)
INGOT_LIBM_UNARY(asin)
INGOT_LIBM_UNARY(acos)
INGOT_LIBM_UNARY(atan)
INGOT_LIBM_UNARY(sinh)
INGOT_LIBM_UNARY(cosh)
INGOT_LIBM_UNARY(asinh)
INGOT_LIBM_UNARY(acosh)
INGOT_LIBM_UNARY(atanh)
INGOT_LIBM_UNARY(erfc)
INGOT_LIBM_BINARY(pow, pow)
INGOT_LIBM_BINARY(atan2, atan2)
INGOT_LIBM_BINARY(hypot, hypot)
INGOT_LIBM_BINARY(nextafter, nextafter)
INGOT_LIBM_BINARY(rem, fmod)

INGOT_INLINE f32 lgamma(f32 x) {
  int sign = 0;
  return ingot_lgammaf_r(x, &sign);
}
INGOT_INLINE f64 lgamma(f64 x) {
  int sign = 0;
  return ingot_lgamma_r(x, &sign);
}
INGOT_LANEWISE(lgamma, f32)
INGOT_LANEWISE(lgamma, f64)

#undef INGOT_LANEWISE
#undef INGOT_FITTED
#undef INGOT_LIBM_UNARY
#undef INGOT_LIBM_BINARY

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
