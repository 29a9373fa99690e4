// Reading float16 on the host.
#pragma once

#include <cmath>
#include <cstdint>

namespace ingot {

inline double widen_half(uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const int fraction = bits & 1023;
  double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(fraction + 1024, exponent - 25);
  if (exponent == 31) magnitude = fraction == 0 ? HUGE_VAL : NAN;
  return bits >> 15 != 0 ? -magnitude : magnitude;
}

}  // namespace ingot
