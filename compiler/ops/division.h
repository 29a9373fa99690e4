// Whole quotients and remainders, of floats or integers. An integer divisor must not be zero.
#pragma once

#include "compiler/expr/expr.h"

namespace ingot {

Expr truncated_remainder(Expr a, Expr b);  // It has the sign of `a`.
Expr floored_remainder(Expr a, Expr b);    // It has the sign of `b`.
Expr floored_quotient(Expr a, Expr b);

}  // namespace ingot
