// erf(x) as x * numerator(x^2) / denominator(x^2), a minimax fit that both devices use.
#pragma once

#include "kernels/types.h"

namespace ingot {

struct ErfFraction {
  static constexpr int terms = 6;
  static constexpr f32 saturated = 0x1.cd5174p1f;  // The first argument whose quotient reaches 1.
  f32 numerator[terms] = {1.12837915f,    0.190406954f,    0.0527487937f,
                          0.00376563951f, 0.000284883513f, 2.0500872e-06f};
  f32 denominator[terms] = {1, 0.502076511f, 0.114109319f, 0.0149692615f, 0.0011625415f, 3.80917554e-05f};
};

}  // namespace ingot
