// Guesses that steer speed, never correctness.
#pragma once

#include "compiler/expr/expr.h"

namespace ingot {

// A typical value of a size or offset: its value in the export example, with axes at 0.
double estimate(Expr value);
double estimate_product(std::span<const Expr> sizes);

// About how far an offset moves with one step along `axis`.
double estimate_stride(Expr offset, Expr axis);

// The arithmetic for one element, where an addition is 1.
int cost_of(Expr value);
int cost_of_operation(Expr value);  // Without its operands.

}  // namespace ingot
