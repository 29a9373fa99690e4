// Arithmetic for choosing grids.
#pragma once

#include "kernels/types.h"

namespace ingot::cuda {

constexpr i64 warp_size = 32;

constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 least(i64 a, i64 b) { return a < b ? a : b; }
constexpr i64 clamp(i64 value, i64 low, i64 high) {
  return value < low ? low : (value > high ? high : value);
}
constexpr i64 power_of_two_above(i64 value) {
  return value <= 1 ? 1 : i64{2} << (63 - __builtin_clzl(value - 1));
}

}  // namespace ingot::cuda
