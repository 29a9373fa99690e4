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

INGOT_INLINE f32 libm_fmod(f32 a, f32 b) { return __builtin_fmodf(a, b); }

// Exact: the remainder fits a float, so an FMA finds it as long as the quotient is a whole float too.
INGOT_INLINE Floats rem(Floats a, Floats b) {
  const Floats quotient = trunc(abs(a) / abs(b));
  const Floats rest = fma(-quotient, abs(b), abs(a));
  const Floats exact = select(lt(rest, splat(0.0f)), fma(1.0f - quotient, abs(b), abs(a)), rest);
  const Mask is_ordinary = both(lt(quotient, splat(0x1p23f)), lt(abs(b), splat(fitted::infinity)));
  return or_exact<libm_fmod>(copysign(exact, a), negate(is_ordinary), a, b);
}

#define INGOT_LANEWISE(name, T)                                                     \
  template <class... More>                                                          \
  INGOT_INLINE Vec<T> name(Vec<T> x, More... more) {                                \
    return lane_by_lane<static_cast<T (*)(T, Element<More>...)>(name)>(x, more...); \
  }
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
INGOT_INLINE f64 rem(f64 a, f64 b) { return __builtin_fmod(a, b); }
INGOT_LANEWISE(rem, f64)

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

INGOT_INLINE f32 nextafter(f32 a, f32 b) { return __builtin_nextafterf(a, b); }
INGOT_INLINE f64 nextafter(f64 a, f64 b) { return __builtin_nextafter(a, b); }
INGOT_LANEWISE(nextafter, f32)
INGOT_LANEWISE(nextafter, f64)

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
#undef INGOT_IN_VECTORS

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
