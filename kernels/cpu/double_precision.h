// The transcendental functions, for float64 vectors. All but erfc's are plain series, which need only
// a few more terms than a fit would. The bounds are as in fitted.h.
#pragma once

#include "kernels/cpu/fitted.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

using Doubles = Vec<f64>;

namespace series {

constexpr f64 infinity = __builtin_inf();
constexpr f64 ln2 = 0x1.62e42fefa39efp-1, ln2_rest = 0x1.abc9e3b39803fp-56;
constexpr f64 shifter = 0x1.8p52;  // Adding it leaves the nearest whole number in the low bits.

constexpr f64 inverse_factorial(int n) {
  f64 product = 1;
  for (int factor = 2; factor <= n; ++factor) product *= factor;
  return 1 / product;
}

// The sum of coefficient(k) * x^k for k below `count`.
template <int count, auto coefficient, int first = 0>
INGOT_INLINE Doubles sum(Doubles x) {
  constexpr f64 own = coefficient(first);
  if constexpr (first + 1 == count) {
    return splat(own);
  } else {
    return fma(sum<count, coefficient, first + 1>(x), x, splat(own));
  }
}

constexpr f64 of_expm1(int k) { return inverse_factorial(k + 2); }
constexpr f64 of_sine(int k) { return (k % 2 == 0 ? -1 : 1) * inverse_factorial(2 * k + 3); }
constexpr f64 of_cosine(int k) { return (k % 2 == 0 ? -1 : 1) * inverse_factorial(2 * k + 2); }
constexpr f64 of_arctangent(int k) { return (k % 2 == 0 ? -1.0 : 1.0) / (2 * k + 3); }
constexpr f64 of_logarithm(int k) { return 2.0 / (2 * k + 3); }
constexpr f64 of_erf(int k) {
  return (k % 2 == 0 ? 1 : -1) * 0x1.20dd750429b6dp0 * inverse_factorial(k) / (2 * k + 1);
}

// exp(x) = (1 + excess) * 2^whole
struct Exponential {
  Doubles excess, whole;
};

INGOT_INLINE Exponential exponential_of(Doubles x) {
  const Doubles whole = fma(x, splat(1 / ln2), splat(shifter)) - shifter;
  const Doubles rest = fma(whole, splat(-ln2_rest), fma(whole, splat(-ln2), x));
  return {fma(rest * rest, sum<12, of_expm1>(rest), rest), whole};
}

// For a whole n from -1022 to 1023.
INGOT_INLINE Doubles power_of_two(Doubles n) {
  return bit_cast<f64>(bit_cast<u64>(n + (shifter + 1023)) << 52);
}

// x = (1 + excess) * 2^whole, for a positive finite x. The first factor is between sqrt(1/2) and sqrt(2).
INGOT_INLINE Exponential parts_of(Doubles x) {
  constexpr u64 sqrt_half = 0x3fe6a09e667f3bcd, bias = u64{1023} << 52;
  const auto is_tiny = x < 0x1p-1022;
  const Vec<u64> bits = bit_cast<u64>(is_tiny ? x * 0x1p52 : x), biased = (bits - sqrt_half + bias) >> 52;
  const Doubles whole = bit_cast<f64>(biased | bit_cast<u64>(0x1p52)) - (0x1p52 + 1023);
  return {bit_cast<f64>(bits - (biased << 52) + bias) - 1.0, is_tiny ? whole - 52.0 : whole};
}

// log(1 + x) + small, for such an excess.
INGOT_INLINE Doubles small_log1p(Doubles x, Doubles small) {
  const Doubles ratio = x / (2.0 + x), square = ratio * ratio, half = 0.5 * x * x;
  return x - (half - fma(ratio, fma(square, sum<10, of_logarithm>(square), half), small));
}

INGOT_INLINE Doubles with_log_limits(Doubles logarithm, Doubles argument) {
  const Doubles at_edge = argument == 0.0 ? splat(-infinity) : splat(__builtin_nan(""));
  return argument > 0.0 ? (argument < infinity ? logarithm : argument) : at_edge;
}

INGOT_INLINE Doubles log_plus(Doubles x, Doubles small) {
  const auto [excess, whole] = parts_of(x);
  return with_log_limits(fma(whole, splat(ln2), small_log1p(excess, fma(whole, splat(ln2_rest), small))), x);
}

// A number of about 64 bits, as a sum.
struct Extended {
  Doubles high, low;
};

// Exact if `large` has the greater exponent, or is zero.
INGOT_INLINE Extended exact_sum(Doubles large, Doubles small) {
  const Doubles high = large + small;
  return {high, (large - high) + small};
}

INGOT_INLINE Extended times(Extended a, Doubles high, Doubles low) {
  const Doubles product = a.high * high;
  return {product, fma(a.high, high, -product) + fma(a.high, low, a.low * high)};
}

// For a positive finite x.
INGOT_INLINE Extended extended_log(Doubles x) {
  const auto [excess, whole] = parts_of(x);
  const Extended below = exact_sum(splat(2.0), excess);
  const Doubles inverse = 1.0 / below.high, rough = excess * inverse;
  const Extended ratio{rough, fma(-rough, below.low, fma(-rough, below.high, excess)) * inverse};
  const Extended square = times(ratio, ratio.high, ratio.low), cube = times(square, ratio.high, ratio.low);
  const Extended factor = exact_sum(splat(2.0 / 3), square.high * sum<12, of_logarithm, 1>(square.high));
  const Extended tail = times(cube, factor.high, factor.low + 0x1.5555555555555p-55);
  const Extended near = exact_sum(2.0 * ratio.high, tail.high),
                 far = times({splat(ln2), splat(ln2_rest)}, whole, splat(0.0));
  const Extended all = exact_sum(far.high, near.high);
  return exact_sum(all.high, all.low + (far.low + (near.low + fma(splat(2.0), ratio.low, tail.low))));
}

// Rounds once, so a result that a float64 can hold is exact.
INGOT_INLINE Doubles extended_exp(Extended x) {
  const Doubles high = at_most(at_least(x.high, splat(-750.0)), splat(710.0));
  const Doubles whole = fma(high, splat(1 / ln2), splat(shifter)) - shifter, half = floor(0.5 * whole);
  const Doubles rest = fma(whole, splat(-ln2), high),
                low = fma(whole, splat(-ln2_rest), high == x.high ? x.low : splat(0.0));
  const Extended head = exact_sum(splat(1.0), rest);
  const Doubles tail = rest * rest * sum<13, of_expm1>(rest);
  return (head.high + (tail + fma(low, head.high + tail, head.low))) * power_of_two(half) *
         power_of_two(whole - half);
}

INGOT_INLINE Doubles log_times(Doubles x, f64 factor, f64 factor_rest) {
  const auto [high, low] = times(extended_log(x), splat(factor), splat(factor_rest));
  return with_log_limits(high + low, x);
}

INGOT_INLINE Doubles small_exp(Doubles x) {
  const auto [excess, whole] = exponential_of(x);
  return (1.0 + excess) * power_of_two(whole);
}

// For x from 1 to 6, where the fit gives erfc(x) * exp(x^2).
INGOT_INLINE Doubles erfc_from_one(Doubles x) {
  const Doubles square = x * x;
  const Doubles ratio = fitted::polynomial(
      (x - 3.0) / (x + 3.0),
      {0.17900115118138996, -0.32623356004303716, 0.24560380171233195, -0.15011593650078744,
       0.07166583719774874, -0.024392499318273194, 0.004269136347508256, 0.0007077464443901538,
       -0.0005970623517093284, 4.525472635483354e-05, 6.406182073530546e-05, -1.284889451252353e-05,
       -8.008021319412685e-06, 2.023603179641757e-06, 1.2801900862962662e-06});
  return small_exp(-square) * fma(ratio, fma(-x, x, square), ratio);  // Mends the square's rounding.
}

// sin(x + turns * pi / 2)
template <auto exact>
INGOT_INLINE Doubles sine(Doubles x, u64 turns) {
  const Doubles shifted = fma(x, splat(0x1.45f306dc9c883p-1), splat(shifter)), quarters = shifted - shifter;
  Doubles angle = x;
  for (const f64 part : (const f64[]){0x1.921fb54442d18p0, 0x1.1a62633145c07p-54, -0x1.f1976b7ed8fbcp-110})
    angle = fma(quarters, splat(-part), angle);
  const Vec<u64> quadrant = bit_cast<u64>(shifted) + turns;
  const Doubles square = angle * angle;
  const Doubles size = (quadrant & 1) == 0 ? fma(angle * square, sum<8, of_sine>(square), angle)
                                           : fma(square, sum<8, of_cosine>(square), splat(1.0));
  const Doubles result = bit_cast<f64>(bit_cast<u64>(size) ^ quadrant >> 1 << 63);
  return or_exact<exact>(result, lt(splat(0x1p30), abs(x)), x);
}

INGOT_INLINE f64 libm_sin(f64 x) { return __builtin_sin(x); }
INGOT_INLINE f64 libm_erfc(f64 x) { return __builtin_erfc(x); }
INGOT_INLINE f64 libm_atan2(f64 y, f64 x) { return __builtin_atan2(y, x); }
INGOT_INLINE f64 libm_hypot(f64 x, f64 y) { return __builtin_hypot(x, y); }
INGOT_INLINE f64 libm_cos(f64 x) { return __builtin_cos(x); }

}  // namespace series

// Within 1 ulp.
INGOT_INLINE Doubles exp(Doubles x) {
  const auto [excess, whole] = series::exponential_of(at_most(at_least(x, splat(-750.0)), splat(710.0)));
  const Doubles half = floor(0.5 * whole);  // The whole power could overflow, or vanish.
  return (1.0 + excess) * series::power_of_two(half) * series::power_of_two(whole - half);
}

// Within 2 ulp.
INGOT_INLINE Doubles expm1(Doubles x) {
  const auto [excess, whole] = series::exponential_of(at_most(at_least(x, splat(-40.0)), splat(710.0)));
  const Doubles half_power = series::power_of_two(whole - 1.0),
                half = fma(half_power, excess, half_power - 0.5);
  return abs(x) < 0x1p-54 ? x : half + half;
}

// Within 3 ulp, and never beyond 1.
INGOT_INLINE Doubles tanh(Doubles x) {
  const Doubles less = expm1(-2.0 * abs(x));
  return copysign(less / (less + 2.0), x);
}

// Within 1.5 ulp.
INGOT_INLINE Doubles log(Doubles x) { return series::log_plus(x, splat(0.0)); }

// Within 2 ulp.
INGOT_INLINE Doubles log1p(Doubles x) {
  const Doubles sum = 1.0 + x;
  return abs(x) < 0x1p-54 ? x : series::log_plus(sum, (x - (sum - 1.0)) / sum);
}

// Within 1 ulp, and exact where a float64 can hold the result.
INGOT_INLINE Doubles log2(Doubles x) {
  return series::log_times(x, 0x1.71547652b82fep0, 0x1.777d0ffda0d24p-56);
}
INGOT_INLINE Doubles log10(Doubles x) {
  return series::log_times(x, 0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57);
}
INGOT_INLINE Doubles exp2(Doubles x) {
  return series::extended_exp(series::times({splat(series::ln2), splat(series::ln2_rest)}, x, splat(0.0)));
}
INGOT_INLINE Doubles pow(Doubles x, Doubles y) {
  return fitted::with_power_limits(
      series::extended_exp(series::times(series::extended_log(abs(x)), y, splat(0.0))), x, y);
}

// Within 3 ulp. The exponential is squared, since it overflows before these do.
INGOT_INLINE Doubles sinh(Doubles x) {
  const auto is_far = abs(x) > 700.0;
  const Doubles less = expm1(is_far ? 0.5 * abs(x) : abs(x));
  return copysign(0.5 * less * (is_far ? less : 1.0 + 1.0 / (less + 1.0)), x);
}
INGOT_INLINE Doubles cosh(Doubles x) {
  const auto is_far = abs(x) > 700.0;
  const Doubles power = exp(is_far ? 0.5 * abs(x) : abs(x));
  return is_far ? 0.5 * power * power : 0.5 * (power + 1.0 / power);
}

// Within 3 ulp.
INGOT_INLINE Doubles asinh(Doubles x) {
  const Doubles size = abs(x), square = size * size;
  const auto is_far = size > 0x1p60;
  return copysign(log1p(is_far ? size : size + square / (1.0 + sqrt(square + 1.0))) +
                      (is_far ? splat(series::ln2) : splat(0.0)),
                  x);
}
INGOT_INLINE Doubles acosh(Doubles x) {
  const Doubles excess = x - 1.0;
  const auto is_far = x > 0x1p60;
  return log1p(is_far ? x : fma(sqrt(excess), sqrt(x + 1.0), excess)) +
         (is_far ? splat(series::ln2) : splat(0.0));
}
INGOT_INLINE Doubles atanh(Doubles x) { return copysign(0.5 * log1p(2.0 * abs(x) / (1.0 - abs(x))), x); }

// Within 2 ulp.
INGOT_INLINE Doubles sin(Doubles x) { return x == 0.0 ? x : series::sine<series::libm_sin>(x, 0); }
INGOT_INLINE Doubles cos(Doubles x) { return series::sine<series::libm_cos>(x, 1); }

// Within 4 ulp.
INGOT_INLINE Doubles tan(Doubles x) { return sin(x) / cos(x); }

// Within 2.5 ulp, and never beyond 1.
INGOT_INLINE Doubles erf(Doubles x) {
  const Doubles size = at_most(abs(x), splat(6.0));
  return copysign(
      size >= 1.0 ? 1.0 - series::erfc_from_one(size) : size * series::sum<18, series::of_erf>(size * size),
      x);
}

// Within 12 ulp.
INGOT_INLINE Doubles erfc(Doubles x) {
  const Doubles size = at_most(abs(x), splat(6.0)), tail = series::erfc_from_one(size);
  const Doubles result = size >= 1.0 ? (x < 0.0 ? 2.0 - tail : tail)
                                     : fma(-x, series::sum<18, series::of_erf>(x * x), splat(1.0));
  return or_exact<series::libm_erfc>(result, lt(splat(6.0), x), x);
}

// Within 3 ulp.
INGOT_INLINE Doubles atan2(Doubles y, Doubles x) {
  constexpr f64 eighth = 0x1.921fb54442d18p-1, eighth_rest = 0x1.1a62633145c07p-55,
                tan_of_sixteenth = 0.41421356237309503;
  const Doubles rise = abs(y), run = abs(x), low = min(rise, run), high = max(rise, run);
  // The angle is a whole number of eighths of a turn, and a small rest to either side.
  const auto is_middling = low > tan_of_sixteenth * high, is_steep = rise > run,
             is_back = bit_cast<i64>(x) < 0;
  const Doubles slope = (is_middling ? low - high : low) / (is_middling ? low + high : high),
                square = slope * slope;
  Doubles rest = fma(slope * square, series::sum<20, series::of_arctangent>(square), slope);
  Doubles eighths = is_middling ? splat(1.0) : splat(0.0);
  eighths = is_steep ? 2.0 - eighths : eighths;
  eighths = is_back ? 4.0 - eighths : eighths;
  rest = is_steep == is_back ? rest : -rest;
  const Doubles angle = copysign(fma(eighths, splat(eighth), fma(eighths, splat(eighth_rest), rest)), y);
  return or_exact<series::libm_atan2>(angle, negate(both(lt(splat(0.0), high), lt(high, splat(0x1p1022)))), y,
                                      x);
}
INGOT_INLINE Doubles atan(Doubles x) { return atan2(x, splat(1.0)); }
INGOT_INLINE Doubles asin(Doubles x) { return atan2(x, sqrt(fma(-x, x, splat(1.0)))); }
INGOT_INLINE Doubles acos(Doubles x) { return atan2(sqrt(fma(-x, x, splat(1.0))), x); }

// Within 1.5 ulp.
INGOT_INLINE Doubles hypot(Doubles x, Doubles y) {
  const Doubles square = fma(x, x, y * y), high = max(abs(x), abs(y));
  const Mask is_in_range =
      both(either(eq(high, splat(0.0)), lt(splat(0x1p-480), high)), lt(high, splat(0x1p500)));
  return or_exact<series::libm_hypot>(sqrt(square), negate(is_in_range), x, y);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
