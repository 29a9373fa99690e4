// Bessel and Airy functions: a power series near zero, and an expansion or a quadrature beyond.
#include <cmath>
#include <numbers>

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

using std::numbers::egamma;
using std::numbers::pi;

constexpr int series_terms = 40;
constexpr int expansion_terms = 26;

// Where the series' cancellation and the expansion's least term are both near 1e-11.
constexpr double oscillating_limit = 13;

// The sign of the series' variable.
enum class Kind : int8_t { ordinary = -1, modified = 1 };

Expr series_variable(Kind kind, Expr x) { return square(x) * (0.25 * static_cast<int>(kind)); }

// J or I, of order 0 or 1.
Expr regular_series(Kind kind, int order, Expr x) {
  const Expr total =
      power_series(series_variable(kind, x), series_terms, [&](double k) { return 1 / (k * (k + order)); });
  return order == 0 ? total : total * x * 0.5;
}

// What Y and K share, of order 0 or 1: pi Y / 2, or else -K0 or K1.
Expr singular_series(Kind kind, int order, Expr x) {
  std::vector<double> coefficients;
  double term = 1;
  double harmonic = 0;
  for (int k = 1; k <= series_terms; ++k) {
    coefficients.push_back(term * (harmonic - egamma + (0.5 * order / k)));
    term /= k * (k + order);
    harmonic += 1.0 / k;
  }
  const Expr logarithmic = log(x * 0.5) * regular_series(kind, order, x);
  const Expr rest = polynomial(series_variable(kind, x), coefficients);
  return order == 0 ? logarithmic - rest : logarithmic - (rest * x * 0.5) + (static_cast<int>(kind) / x);
}

// From each coefficient of Hankel's expansion to the next.
double hankel_ratio(double order, double k) {
  return ((4 * order * order) - (((2 * k) - 1) * ((2 * k) - 1))) / (8 * k);
}

// J far from zero, or Y if `lag` is a quarter turn.
Expr oscillating_expansion(double order, Expr x, double lag = 0) {
  const auto every_other = [&](int first) {
    return power_series(-1 / square(x), expansion_terms / 2, [&](double k) {
      return hankel_ratio(order, (2 * k) + first - 1) * hankel_ratio(order, (2 * k) + first);
    });
  };
  const Expr even = every_other(0);
  const Expr odd = every_other(1) * hankel_ratio(order, 1) / x;
  // The phase is not subtracted from x, which would round.
  const double phase = (((2 * order) + 1) * pi / 4) + lag;
  const Expr along_cosine = (even * std::cos(phase)) + (odd * std::sin(phase));
  const Expr along_sine = (even * std::sin(phase)) - (odd * std::cos(phase));
  return sqrt((2 / pi) / x) * ((along_cosine * cos(x)) + (along_sine * sin(x)));
}

Expr with_parity(int order, Expr x, Expr at_magnitude) {
  return order == 0 ? at_magnitude : choose(x < 0, -at_magnitude, at_magnitude);
}

Expr bessel_j(int order, Expr x) {
  return choose(abs(x) < oscillating_limit, regular_series(Kind::ordinary, order, x),
                with_parity(order, x, oscillating_expansion(order, abs(x))));
}

Expr bessel_y(int order, Expr x) {
  const Expr near = choose(x == 0, -infinity, (2 / pi) * singular_series(Kind::ordinary, order, x));
  return choose(x < oscillating_limit, near, oscillating_expansion(order, x, pi / 2));
}

// exp(-|x|) I(x)
Expr scaled_bessel_i(int order, Expr x) {
  const Expr size = abs(x);
  const Expr far = power_series(-1 / size, expansion_terms, [&](double k) { return hankel_ratio(order, k); });
  return choose(size < 18, regular_series(Kind::modified, order, x) * exp(-size),
                with_parity(order, x, far / sqrt(2 * pi * size)));
}

Expr bessel_i(int order, Expr x) { return scaled_bessel_i(order, x) * exp(abs(x)); }

// exp(x) K(x) for x >= 2 is the integral over all u of exp(-u^2) cosh(order t) / sqrt(u^2 + 2x), where
// cosh t = 1 + u^2 / x. The trapezoid rule converges geometrically on it.
Expr scaled_bessel_k_integral(double order, Expr x) {
  constexpr double spacing = 0.35;
  Expr total = real(0, x.dtype());
  for (int node = 17; node >= 0; --node) {
    const double squared = node * spacing * node * spacing;
    Expr growth = order == 0 ? real(1, x.dtype()) : 1 + (squared / x);
    if (order != 0 && order != 1) growth = apply(Op::cosh, {order * apply(Op::acosh, {growth})});
    total = total + ((node == 0 ? 1 : 2) * spacing * std::exp(-squared) * growth / sqrt(squared + (2 * x)));
  }
  return total;
}

Expr scaled_bessel_k(int order, Expr x) {
  const Expr near = singular_series(Kind::modified, order, x) * (order == 0 ? -exp(x) : exp(x));
  return choose(x < 2, choose(x == 0, infinity, near), scaled_bessel_k_integral(order, x));
}

Expr airy(Expr x) {
  const Expr cube = square(x) * x;
  const auto series = [&](int step) {
    return power_series(cube, series_terms, [&](double k) { return 1 / (3 * k * ((3 * k) + step)); });
  };
  constexpr double at_zero = 0.355028053887817239;
  constexpr double slope_at_zero = -0.258819403792806798;
  const Expr near = (at_zero * series(-1)) + (slope_at_zero * x * series(1));
  const Expr root = sqrt(abs(x));
  const Expr zeta = root * abs(x) * (2.0 / 3);
  const Expr decaying =
      root * (std::numbers::inv_sqrt3 / pi) * scaled_bessel_k_integral(1.0 / 3, zeta) * exp(-zeta);
  const Expr oscillating =
      root / 3 * (oscillating_expansion(1.0 / 3, zeta) + oscillating_expansion(-1.0 / 3, zeta));
  return choose(x > 2.1, decaying, choose(x < 0 && zeta > oscillating_limit, oscillating, near));
}

void add_order(Registry& registry, int order) {
  const auto name = [&](std::string_view stem, std::string_view end = "") {
    return fmt::format("special_{}{}{}", stem, order, end);
  };
  add_in_double(registry, {name("bessel_j")}, [=](Expr x) { return bessel_j(order, x); });
  add_in_double(registry, {name("bessel_y")}, [=](Expr x) { return bessel_y(order, x); });
  add_in_double(registry, {name("i"), name("modified_bessel_i")}, [=](Expr x) { return bessel_i(order, x); });
  add_in_double(registry, {name("i", "e")}, [=](Expr x) { return scaled_bessel_i(order, x); });
  add_in_double(registry, {name("modified_bessel_k")},
                [=](Expr x) { return scaled_bessel_k(order, x) * exp(-x); });
  add_in_double(
      registry, {name("scaled_modified_bessel_k")}, [=](Expr x) { return scaled_bessel_k(order, x); }, "x");
}

}  // namespace

void add_bessel_functions(Registry& registry) {
  add_order(registry, 0);
  add_order(registry, 1);
  add_in_double(registry, {"i0"}, [](Expr x) { return bessel_i(0, x); });
  add_in_double(registry, {"special_airy_ai"}, airy, "x");
  add_in_double(
      registry, {"special_spherical_bessel_j0"},
      [](Expr x) { return choose(x == 0, 1, choose(is_infinite(x), 0, sin(x) / x)); }, "x");
}

}  // namespace ingot::aten
