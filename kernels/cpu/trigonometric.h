// Trigonometric functions and their inverses, for float32 vectors.
#pragma once

#include "kernels/cpu/fitted.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace fitted {

constexpr f32 pi = 0x1.921fb6p1f;
constexpr f32 pi_rest = -0x1.777a5cp-24f;
constexpr f32 inverse_pi = 0x1.45f306p-2f;

// Whether three parts of pi no longer reduce an angle exactly enough.
INGOT_INLINE Mask is_huge_angle(Floats x) { return lt(splat(0x1p16f), abs(x)); }

INGOT_INLINE Floats minus_multiple_of_pi(Floats x, Floats n) {
  return fma(n, splat(0x1.ee59dap-49f), fma(n, splat(-pi_rest), fma(n, splat(-pi), x)));
}

INGOT_INLINE Floats negated_if_odd(Floats x, Vec<u32> parity) {
  return bit_cast<f32>(bit_cast<u32>(x) ^ parity << 31);
}

// sin(x - n * pi), for a difference within about pi / 2, negated where `parity` is odd.
INGOT_INLINE Floats reduced_sin(Floats x, Floats n, Vec<u32> parity) {
  const Floats angle = minus_multiple_of_pi(x, n);
  return negated_if_odd(
      odd_polynomial(angle, {-0.166666597f, 0.00833306741f, -0.000198095455f, 2.60542402e-06f}), parity);
}

// `turns` * pi - angle.
INGOT_INLINE Floats short_of(f32 turns, Floats angle) { return turns * pi - (angle - turns * pi_rest); }

// The angle whose sine is |x|. Where that is steep, it is the angle whose cosine is |x| instead.
struct Arc {
  Floats angle;
  Mask is_steep;
};
INGOT_INLINE Arc arc_of(Floats x) {
  const Mask is_steep = lt(splat(0.5f), abs(x));
  const Floats sine = select(is_steep, sqrt(0.5f - 0.5f * abs(x)), abs(x));
  const Floats angle =
      odd_polynomial(sine, {0.166667525f, 0.0749529765f, 0.0454703741f, 0.0241795264f, 0.0421662863f});
  return {select(is_steep, angle + angle, angle), is_steep};
}

INGOT_INLINE f32 libm_sin(f32 x) { return __builtin_sinf(x); }
INGOT_INLINE f32 libm_cos(f32 x) { return __builtin_cosf(x); }
INGOT_INLINE f32 libm_tan(f32 x) { return __builtin_tanf(x); }

}  // namespace fitted

// Within 2.5 ulp.
INGOT_INLINE Floats sin(Floats x) {
  using namespace fitted;
  const Nearest n = nearest(abs(x), inverse_pi, 0);
  return or_exact<libm_sin>(reduced_sin(abs(x), n.whole, n.biased ^ bit_cast<u32>(x) >> 31), is_huge_angle(x),
                            x);
}

// Within 2.5 ulp, and exactly 1 at 0.
INGOT_INLINE Floats cos(Floats x) {
  using namespace fitted;
  const Nearest n = nearest(fma(abs(x), splat(inverse_pi), splat(0.5f)), 1, 0);
  return or_exact<libm_cos>(reduced_sin(abs(x), n.whole - 0.5f, n.biased), is_huge_angle(x), x);
}

// Within 4 ulp.
INGOT_INLINE Floats tan(Floats x) {
  using namespace fitted;
  const Nearest quarters = nearest(abs(x), 2 * inverse_pi, 0);
  const Floats near = odd_polynomial(
      minus_multiple_of_pi(abs(x), 0.5f * quarters.whole),
      {0.333330993f, 0.133402942f, 0.0532873468f, 0.0248723884f, 0.00241142037f, 0.00980384647f});
  const Floats result = select(eq(quarters.biased & 1U, splat(0U)), near, -1.0f / near);
  return or_exact<libm_tan>(negated_if_odd(result, bit_cast<u32>(x) >> 31), is_huge_angle(x), x);
}

// Within 3 ulp.
INGOT_INLINE Floats asin(Floats x) {
  const auto [angle, is_steep] = fitted::arc_of(x);
  return copysign(select(is_steep, fitted::short_of(0.5f, angle), angle), x);
}

// Within 2 ulp.
INGOT_INLINE Floats acos(Floats x) {
  using namespace fitted;
  const auto [angle, is_steep] = arc_of(x);
  return select(is_steep, select(lt(x, splat(0.0f)), short_of(1, angle), angle),
                short_of(0.5f, copysign(angle, x)));
}

// Within 3 ulp.
INGOT_INLINE Floats atan2(Floats y, Floats x) {
  using namespace fitted;
  const Floats rise = abs(y), run = abs(x);
  const Mask is_steep = lt(run, rise);
  // Equal sides may be two zeros or two infinities, whose quotient is NaN.
  const Floats slope = select(eq(rise, run), from_bool<f32>(lt(splat(0.0f), rise)),
                              select(is_steep, run, rise) / select(is_steep, rise, run));
  Floats angle = odd_polynomial(slope, {-0.333331527f, 0.199937725f, -0.142110524f, 0.106659931f,
                                        -0.0755218928f, 0.0432115632f, -0.0163677439f, 0.00292064605f});
  angle = select(is_steep, short_of(0.5f, angle), angle);
  return copysign(select(lt(bit_cast<i32>(x), splat(0)), short_of(1, angle), angle), y);
}
INGOT_INLINE Floats atan(Floats x) { return atan2(x, splat(1.0f)); }

// Within 1 ulp.
INGOT_INLINE Floats hypot(Floats x, Floats y) {
  const Vec<f64> a = convert<f64>(x), b = convert<f64>(y);
  const Floats infinite = fitted::infinity;
  return select(either(eq(abs(x), infinite), eq(abs(y), infinite)), infinite,
                convert<f32>(sqrt(fma(a, a, b * b))));
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
