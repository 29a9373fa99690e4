// Scalar formulas that several operator families share.
#pragma once

#include <limits>
#include <vector>

#include "compiler/expr/expr.h"

namespace ingot {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

// `select`, where a C++ number takes the other value's type.
inline Expr choose(Expr condition, Expr a, Expr b) { return select(condition, a, b); }
template <Number T>
Expr choose(Expr condition, T a, Expr b) {
  return select(condition, literal(a, b.dtype()), b);
}
template <Number T>
Expr choose(Expr condition, Expr a, T b) {
  return select(condition, a, literal(b, a.dtype()));
}

inline Expr log1p(Expr x) { return apply(Op::log1p, {x}); }
inline Expr sin(Expr x) { return apply(Op::sin, {x}); }
inline Expr cos(Expr x) { return apply(Op::cos, {x}); }
inline Expr tanh(Expr x) { return apply(Op::tanh, {x}); }
inline Expr erf(Expr x) { return apply(Op::erf, {x}); }
inline Expr erfc(Expr x) { return apply(Op::erfc, {x}); }
inline Expr trunc(Expr x) { return apply(Op::trunc, {x}); }
inline Expr copysign(Expr magnitude, Expr sign) { return apply(Op::copysign, {magnitude, sign}); }
inline Expr square(Expr x) { return x * x; }
inline Expr relu(Expr x) { return max(x, 0); }
inline Expr sigmoid(Expr x) { return 1 / (1 + exp(-x)); }
inline Expr widen(Expr x) { return cast(x, compute_type(x.dtype())); }

// These take any type.
Expr is_infinite(Expr x);
Expr is_finite(Expr x);
Expr add_scaled(Expr a, Expr b, Expr scale);  // a + b * scale

// A small constant exponent becomes products and roots. Integers wrap.
Expr power(Expr base, Expr exponent);

Expr gelu(Expr x);
Expr log_sigmoid(Expr x);
Expr log_add_exp(Expr a, Expr b);
Expr zero_or_product(Expr x, Expr logarithm);  // x * logarithm, but 0 where x is 0.

// Element `position` of `steps` values that run evenly from `start` to `end`, in the type of `start`.
Expr evenly_spaced(Expr start, Expr end, Expr steps, Expr position);

Expr polynomial(Expr x, const std::vector<double>& coefficients);  // From the constant term up.

// The series that starts with 1, where coefficient k is the one before it times `ratio(k)`.
Expr power_series(Expr x, int terms, const std::function<double(double k)>& ratio);

}  // namespace ingot
