// Range analysis.
#pragma once

#include "compiler/expr/expr.h"

namespace ingot {

// All values of a type. Floats and uint64 are not tracked, and count as unbounded.
Interval range_of(DType type);

// The values that an operation giving `type` can have.
Interval range_of(Op op, DType type, std::span<const Expr> operands);

// Whether `add`, `sub`, `mul` or `neg` on these integers always gives the exact result.
bool never_wraps(Op op, std::span<const Expr> operands);

// Saturating arithmetic, for values that are known to fit in 64 bits.
Interval operator+(Interval a, Interval b);
Interval operator*(Interval a, Interval b);

}  // namespace ingot
