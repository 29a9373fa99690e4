// The transcendental functions for every width and type. Nearly all are inlined vector code, of which a
// scalar gets the same bits as a lane. The rest call libm.
#pragma once

#include "kernels/cpu/double_precision.h"
#include "kernels/cpu/exponential.h"
#include "kernels/cpu/trigonometric.h"

// Plain lgamma writes a global. The names keep clear of the system header's declarations.
extern "C" float ingot_lgammaf_r(float x, int* sign) __asm__("lgammaf_r");
extern "C" double ingot_lgamma_r(double x, int* sign) __asm__("lgamma_r");

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

template <class T>
INGOT_INLINE T libm_fmod(T a, T b) {
  if constexpr (sizeof(T) == 4) return __builtin_fmodf(a, b);
  return static_cast<T>(__builtin_fmod(a, b));
}

template <class T>
INGOT_INLINE T libm_lgamma(T x) {
  int sign = 0;
  if constexpr (sizeof(T) == 4) return ingot_lgammaf_r(x, &sign);
  return static_cast<T>(ingot_lgamma_r(x, &sign));
}

// Exact: the remainder fits a float, so an FMA finds it as long as the quotient is a whole float too.
template <class T>
  requires is_real<T>
INGOT_INLINE Vec<T> rem(Vec<T> a, Vec<T> b) {
  constexpr T most_whole = sizeof(T) == 4 ? 0x1p23 : 0x1p52;
  const Vec<T> quotient = trunc(abs(a) / abs(b));
  const Vec<T> rest = fma(-quotient, abs(b), abs(a));
  const Vec<T> exact = select(lt(rest, Vec<T>{}), fma(T{1} - quotient, abs(b), abs(a)), rest);
  const Mask is_ordinary = both(lt(quotient, splat(most_whole)), lt(abs(b), splat(T{fitted::infinity})));
  return or_exact<libm_fmod<T>>(copysign(exact, a), negate(is_ordinary), a, b);
}

template <class V>
INGOT_INLINE V nextafter(V from, V towards) {
  using Bits = Like<UnsignedOfSize<sizeof(Element<V>)>, V>;
  const Bits step = select(differ(lt(from, towards), lt(from, V(0))), Bits(1), ~Bits(0));
  const V moved = bit_cast<Element<V>>(Bits(bit_cast<Element<Bits>>(from) + step));
  const V next = select(eq(from, V(0)), copysign(bit_cast<Element<V>>(Bits(1)), towards), moved);
  return select(either(lt(from, towards), lt(towards, from)), next, select(eq(from, from), towards, from));
}

// Stirling's series in float64, eight steps further up.
INGOT_INLINE Floats lgamma(Floats narrow) {
  static constexpr f64 terms[] = {1.0 / 12,   -1.0 / 360,      1.0 / 1260, -1.0 / 1680,
                                  1.0 / 1188, -691.0 / 360360, 1.0 / 156,  -3617.0 / 122400};
  constexpr f64 half_log_circle = 0.91893853320467274;
  const Doubles x = convert<f64>(narrow), high = x + 8.0, inverse = 1.0 / high, outer = x * (x + 7.0);
  const Doubles skipped = outer * (outer + 6.0) * ((outer + 10.0) * (outer + 12.0));
  const Doubles tail = fma(inverse, fitted::polynomial(inverse * inverse, terms), splat(half_log_circle));
  const Floats result = convert<f32>(fma(high - 0.5, log(high), -high) - log(skipped) + tail);
  const Mask is_root = either(eq(narrow, splat(1.0f)), eq(narrow, splat(2.0f)));
  const Mask is_ordinary = both(lt(Floats{}, narrow), lt(narrow, splat(0x1p100f)));
  return or_exact<libm_lgamma<f32>>(select(is_root, Floats{}, result), negate(is_ordinary), narrow);
}
INGOT_INLINE Doubles lgamma(Doubles x) { return lane_by_lane<libm_lgamma<f64>>(x); }
INGOT_INLINE f32 lgamma(f32 x) { return lgamma(splat(x))[0]; }
INGOT_INLINE f64 lgamma(f64 x) { return libm_lgamma(x); }

#define INGOT_IN_VECTORS(name)                               \
  INGOT_INLINE f32 name(f32 x) { return name(splat(x))[0]; } \
  INGOT_INLINE f64 name(f64 x) { return name(splat(x))[0]; }

INGOT_IN_VECTORS(exp)
INGOT_IN_VECTORS(exp2)
INGOT_IN_VECTORS(expm1)
INGOT_IN_VECTORS(erf)
INGOT_IN_VECTORS(erfc)
INGOT_IN_VECTORS(log)
INGOT_IN_VECTORS(log1p)
INGOT_IN_VECTORS(log2)
INGOT_IN_VECTORS(log10)
INGOT_IN_VECTORS(sin)
INGOT_IN_VECTORS(cos)
INGOT_IN_VECTORS(tan)
INGOT_IN_VECTORS(asin)
INGOT_IN_VECTORS(acos)
INGOT_IN_VECTORS(atan)
INGOT_IN_VECTORS(sinh)
INGOT_IN_VECTORS(cosh)
INGOT_IN_VECTORS(tanh)
INGOT_IN_VECTORS(asinh)
INGOT_IN_VECTORS(acosh)
INGOT_IN_VECTORS(atanh)

INGOT_INLINE f32 rem(f32 a, f32 b) { return rem(splat(a), splat(b))[0]; }
INGOT_INLINE f64 rem(f64 a, f64 b) { return rem(splat(a), splat(b))[0]; }

template <class T>
  requires(!is_vector<T>)
INGOT_INLINE T pow(T x, T y) {
  return pow(splat(x), splat(y))[0];
}
template <class T>
  requires(!is_vector<T>)
INGOT_INLINE T atan2(T y, T x) {
  return atan2(splat(y), splat(x))[0];
}
template <class T>
  requires(!is_vector<T>)
INGOT_INLINE T hypot(T x, T y) {
  return hypot(splat(x), splat(y))[0];
}

#undef INGOT_IN_VECTORS

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
