// Scalar formulas that several operator families share.
#include "compiler/ops/formulas.h"

#include <cmath>
#include <numbers>

namespace ingot {
namespace {

Expr whole_power(Expr base, int64_t exponent) {
  if (exponent == 0) return integer(1, base.dtype());
  if (exponent == 1) return base;
  const Expr half = whole_power(base, exponent / 2);
  return exponent % 2 == 0 ? square(half) : square(half) * base;
}

Expr integer_power(Expr base, Expr exponent) {
  const DType type = base.dtype();
  if (const auto known = exponent.as_int(); known && *known >= 0) return whole_power(base, *known);
  if (type == DType::boolean) return base || !exponent;
  const int bits = (8 * byte_size(type)) - (is_unsigned(type) ? 0 : 1);
  Expr result = integer(1, type);
  Expr factor = base, low_part = result;
  constexpr int low_bits = 4;  // A branch can skip the other bits where they are zero.
  for (int bit = 0; bit < bits; ++bit) {
    result = result * choose((exponent & (uint64_t{1} << bit)) != 0, factor, 1);
    factor = square(factor);
    if (bit < low_bits) low_part = result;
  }
  result = choose(exponent >= 0 && exponent < (1 << low_bits), low_part, result);
  // A negative power truncates to zero, except of 1 and -1, where only its parity counts.
  return is_unsigned(type) ? result : choose(exponent < 0 && abs(base) != 1, 0, result);
}

}  // namespace

Expr is_infinite(Expr x) { return is_float(x.dtype()) ? abs(x) == infinity : boolean(false); }
Expr is_finite(Expr x) { return is_float(x.dtype()) ? abs(x) < infinity : boolean(true); }

Expr add_scaled(Expr a, Expr b, Expr scale) { return scale.as_float() == 1.0 ? a + b : fma(b, scale, a); }

Expr power(Expr base, Expr exponent) {
  if (!is_float(base.dtype())) return integer_power(base, exponent);
  if (base.as_float() == 2.0) return apply(Op::exp2, {exponent});
  constexpr double most_factors = 8;  // Each one costs half an ulp.
  const double known = exponent.as_float().value_or(not_a_number);
  const double magnitude = std::abs(known);
  Expr result;
  if (magnitude == 0.5) {
    result = sqrt(base);
  } else if (magnitude <= most_factors && known == std::trunc(known)) {
    result = whole_power(base, static_cast<int64_t>(magnitude));
  } else {
    return pow(base, exponent);
  }
  return known < 0 ? 1 / result : result;
}

Expr gelu(Expr x) {
  const Expr half = x * 0.5;
  return half * (1 + erf(x * (1 / std::numbers::sqrt2)));
}

Expr log_sigmoid(Expr x) { return min(x, 0) - log1p(exp(-abs(x))); }

Expr log_add_exp(Expr a, Expr b) {
  return choose(is_infinite(a) && a == b, a, max(a, b) + log1p(exp(-abs(a - b))));
}

Expr zero_or_product(Expr x, Expr logarithm) { return choose(x == 0, 0, x * logarithm); }

Expr evenly_spaced(Expr start, Expr end, Expr steps, Expr position) {
  const DType type = start.dtype();
  const Expr step = (end - start) / cast(max(steps - 1, 1), type);
  // Each half counts from its own end, so both ends are exact.
  return select(position < max(steps / 2, 1), fma(step, cast(position, type), start),
                fma(-step, cast(steps - 1 - position, type), end));
}

Expr polynomial(Expr x, const std::vector<double>& coefficients) {
  Expr result = real(coefficients.back(), x.dtype());
  for (auto next = coefficients.rbegin() + 1; next != coefficients.rend(); ++next) {
    result = fma(result, x, real(*next, x.dtype()));
  }
  return result;
}

Expr power_series(Expr x, int terms, const std::function<double(double k)>& ratio) {
  std::vector<double> coefficients{1};
  for (int k = 1; k < terms; ++k) coefficients.push_back(coefficients.back() * ratio(k));
  return polynomial(x, coefficients);
}

}  // namespace ingot
