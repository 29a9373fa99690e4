// What the float32 vector functions are built from.
//
// Their error bounds are in units of the result's last place (ulp). They hold for every argument, denormals
// included, and NaN and infinities give what libm gives. The polynomials are minimax fits for relative error.
#pragma once

#include "kernels/cpu/vector.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

using Floats = Vec<f32>;

// The lanes wait in memory, since touching wide registers between calls makes each several times as slow.
template <auto function, class T, class... More>
[[gnu::noinline]] static void call_for_each(T* x, const More*... more) {
#pragma nounroll
  for (int lane = 0; lane < lanes; ++lane) x[lane] = function(x[lane], more[lane]...);
}

template <auto function, class T, class... More>
INGOT_INLINE Vec<T> lane_by_lane(Vec<T> x, More... more) {
  call_for_each<function>(reinterpret_cast<T*>(&x), reinterpret_cast<const Element<More>*>(&more)...);
  return x;
}

// Corrects the lanes of `result` that are `beyond` what a fit covers.
template <auto exact, class T, class... Arguments>
INGOT_INLINE Vec<T> or_exact(Vec<T> result, Mask beyond, Arguments... arguments) {
  if (any(beyond)) [[unlikely]]
    return select(beyond, lane_by_lane<exact>(arguments...), result);
  return result;
}

namespace fitted {

constexpr f32 infinity = __builtin_inff();
constexpr f32 not_a_number = __builtin_nanf("");

// Coefficients start with the constant.
template <class T, int count>
INGOT_INLINE Vec<T> polynomial(Vec<T> x, const T (&coefficients)[count]) {
  Vec<T> sum = coefficients[count - 1];
#pragma unroll
  for (int power = count - 2; power >= 0; --power) sum = fma(sum, x, splat(coefficients[power]));
  return sum;
}

// An odd function that starts like x. The coefficients start with that of the cube.
template <int count>
INGOT_INLINE Floats odd_polynomial(Floats x, const f32 (&coefficients)[count]) {
  const Floats square = x * x;
  return fma(square * x, polynomial(square, coefficients), x);
}

INGOT_INLINE Floats clamp(Floats x, f32 low, f32 high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

// x to the power y, given what that is for the size of an x that is finite and not zero.
template <class T>
INGOT_INLINE Vec<T> with_power_limits(Vec<T> ordinary, Vec<T> x, Vec<T> y) {
  const Vec<T> zero = 0, one = 1, endless = infinity, size = abs(x), half = y * T{0.5};
  const Mask is_ordinary = both(lt(zero, size), lt(size, endless));
  // Zero and infinity have one of the two as every power. A NaN on either side stays one.
  Vec<T> result = select(is_ordinary, ordinary, at_least(y * (size - one) * endless, zero));
  const Mask is_whole = eq(trunc(y), y);
  result = select(both(is_whole, ne(trunc(half), half)), copysign(result, x), result);
  result = select(both(both(is_ordinary, lt(x, zero)), negate(is_whole)), splat(T{not_a_number}), result);
  const Mask is_unit = either(eq(x, one), both(eq(size, one), eq(abs(y), endless)));
  return select(either(is_unit, eq(y, zero)), one, result);
}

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

}  // namespace fitted
}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
