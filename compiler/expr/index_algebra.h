// Algebra on sizes and subscripts.
#pragma once

#include "compiler/expr/expr.h"

namespace ingot {

// `apply` for operands of type `index`.
Expr apply_to_indices(Op op, std::span<const Expr> operands);

// a / b, if b divides a as a polynomial; otherwise null.
Expr exact_quotient(Expr a, Expr b);

// How much `value` grows with each step of `axis`, if that is the same at every step; otherwise null.
Expr stride_along(Expr value, Expr axis);

// Undoes unflattening: 8 * (i // 8) + i % 8 becomes i.
Expr recombine(Expr offset);

// A value that is nonnegative exactly where the comparison of indices `condition` (`lt`, `le`) holds.
Expr margin_of(Expr condition);

// Whether `condition` is such a comparison.
bool is_index_inequality(Expr condition);

}  // namespace ingot
