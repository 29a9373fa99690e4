#include "compiler/ops/division.h"

#include "compiler/ops/formulas.h"

namespace ingot {
namespace {

Expr has_other_sign(Expr remainder, Expr b) { return remainder != 0 && ((b < 0) ^ (remainder < 0)); }

}  // namespace

Expr truncated_remainder(Expr a, Expr b) { return apply(Op::rem, {a, b}); }

Expr floored_remainder(Expr a, Expr b) {
  if (!is_float(a.dtype())) return a % b;
  const Expr remainder = truncated_remainder(a, b);
  return choose(has_other_sign(remainder, b), remainder + b, remainder);
}

// Floors the exact quotient: the rounded one may already have reached the next whole number.
Expr floored_quotient(Expr a, Expr b) {
  if (!is_float(a.dtype())) return a / b;
  const Expr remainder = truncated_remainder(a, b);
  const Expr nearly_whole = ((a - remainder) / b) - cast(has_other_sign(remainder, b), a.dtype());
  const Expr below = floor(nearly_whole);
  const Expr whole = choose(nearly_whole - below > 0.5, below + 1, below);
  return choose(b == 0, a / b, choose(nearly_whole == 0, copysign(real(0, a.dtype()), a / b), whole));
}

}  // namespace ingot
