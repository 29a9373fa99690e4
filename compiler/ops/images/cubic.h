// The weights of cubic interpolation.
#pragma once

#include "compiler/expr/expr.h"

namespace ingot {

// Keys' cubic kernel, at distances below 1 and from 1 to 2.
inline Expr cubic_near(Expr x, double a) { return ((a + 2) * x - (a + 3)) * x * x + 1; }
inline Expr cubic_far(Expr x, double a) { return ((a * x - 5 * a) * x + 8 * a) * x - 4 * a; }

// The weights of the four samples around a point that lies `fraction` past the second.
inline Exprs cubic_weights(Expr fraction) {
  constexpr double sharpness = -0.75;
  return {cubic_far(fraction + 1, sharpness), cubic_near(fraction, sharpness),
          cubic_near(1 - fraction, sharpness), cubic_far(2 - fraction, sharpness)};
}

}  // namespace ingot
