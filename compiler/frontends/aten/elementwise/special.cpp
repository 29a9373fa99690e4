// The gamma, zeta and error functions' relatives.
#include <array>
#include <cmath>
#include <numbers>

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/counted_loop.h"

namespace ingot::aten {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

// B(2), B(4), ...
constexpr std::array bernoulli_numbers{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                       5.0 / 66, -691.0 / 2730, 7.0 / 6};

// Recurrences move the argument this far up before an asymptotic series takes over.
constexpr int shift = 10;

Expr log_gamma(Expr x) { return apply(Op::lgamma, {x}); }
Expr is_whole(Expr x) { return x == floor(x); }

Expr digamma(Expr x) {
  const Expr positive = choose(x < 0, 1 - x, x);
  const Expr far = positive + shift;
  std::vector<double> series{0};
  for (const double number : bernoulli_numbers)
    series.push_back(number / (2 * static_cast<double>(series.size())));
  Expr result = log(far) - (0.5 / far) - polynomial(1 / square(far), series);
  // The sum of 1 / (positive + k) as one fraction. Where that would overflow, it is too small to count.
  const Expr low = min(positive, 1e25);
  Expr numerator = real(0, x.dtype()), denominator = real(1, x.dtype());
  for (int k = shift - 1; k >= 0; --k) {
    numerator = (numerator * (low + k)) + denominator;
    denominator = denominator * (low + k);
  }
  result = result - (numerator / denominator);
  const Expr reflected =
      choose(is_whole(x), not_a_number, result - (pi / apply(Op::tan, {pi * (x - trunc(x))})));
  return choose(x == 0, -1 / x, choose(x < 0, reflected, result));
}

// The sum of (q + k)^-s for k from 0, with q > 0, by the Euler-Maclaurin formula.
Expr zeta_series(Expr s, Expr q) {
  const Expr far = q + shift;
  Expr correction = (far / (s - 1)) + 0.5;
  Expr factor = s / (2 * far);
  for (int order = 2; const double number : bernoulli_numbers) {
    correction = correction + (number * factor);
    factor = factor * (s + (order - 1)) * (s + order) / (square(far) * ((order + 1) * (order + 2)));
    order += 2;
  }
  const Expr last = power(far, -s);
  Expr total = choose(last == 0, 0, last * correction);
  for (int k = shift - 1; k >= 0; --k) total = total + power(q + k, -s);
  return total;
}

Expr hurwitz_zeta(Expr s, Expr q) {
  // The terms with a negative base are the difference of two series with a positive one.
  const Expr fraction = q - floor(q);
  const Expr negative_terms = (zeta_series(s, 1 - fraction) - zeta_series(s, 1 - q));
  const Expr positive_terms = zeta_series(s, choose(q > 0, q, fraction));
  const Expr both = positive_terms + choose(is_whole(s * 0.5), negative_terms, -negative_terms);
  const Expr from_below = choose(is_whole(q), infinity, choose(is_whole(s), both, not_a_number));
  return choose(s == 1, infinity, choose(s < 1, not_a_number, choose(q <= 0, from_below, positive_terms)));
}

Value polygamma(const Call& call) {
  const int64_t order = call.integer("n");
  if (order < 0) throw UserError("n is {}, but cannot be negative", order);
  const double factor = (order % 2 == 0 ? -1 : 1) * std::tgamma(static_cast<double>(order) + 1);
  return in_double(call, {"self"}, [&](const Exprs& v) {
    return order == 0 ? digamma(v[0])
                      : factor * hurwitz_zeta(real(static_cast<double>(order) + 1, DType::f64), v[0]);
  });
}

Value multivariate_log_gamma(const Call& call) {
  const int64_t order = call.integer("p");
  if (order < 1) throw UserError("p is {}, but must be at least 1", order);
  const DType type = float_type(call.tensor("self").dtype());
  const Tensor x = cast(call.tensor("self"), compute_type(type));
  const Tensor total = call.builder().reduce(
      Reducer::sum, x.shape(), {order},
      [&](const Index& i, const Index& r) { return log_gamma(x.at(i) - (cast(r[0], x.dtype()) * 0.5)); });
  const auto p = static_cast<double>(order);
  return elementwise(total, [&](Expr v) { return cast(v + (p * (p - 1) * std::log(pi) / 4), type); });
}

// The regularised incomplete gamma functions.

// Above this, the cube root of a gamma variable is normal to within rounding of the series.
constexpr double nearly_normal = 1e7;

Expr uses_series(Expr a, Expr x) { return x < a + 1; }

// The power series or the continued fraction, from its deepest term up. Both need about sqrt(a) terms.
Tensor gamma_expansion(Tensor a, Tensor x) {
  const Tensor depths = elementwise(
      a, [](Expr v) { return cast(choose(v > 0 && v < nearly_normal, 9 * sqrt(v), 0), DType::i64); });
  const Tensor deepest =
      elementwise(reduce(Reducer::max, depths, axis_range(0, a.rank()), KeepDim::no), relu);
  constexpr int terms_in_a_round = 16, fewest_terms = 100;
  const Expr rounds =
      ceil_div(a.builder().item(deepest, "terms", {.low = 0}) + fewest_terms, terms_in_a_round);
  const Tensor start = elementwise(a, x, [](Expr, Expr) { return real(0, DType::f64); });
  return repeat_steps(rounds, {start}, [&](Expr round, const Tensors& tail) {
    return Tensors{elementwise({a, x, tail[0]}, [&](const Exprs& v) {
      const Expr is_series = uses_series(v[0], v[1]);
      // As one fraction, which starts anew in each round. Each term is scaled so that it cannot overflow.
      const Expr scale = 0.5 / (v[0] + v[1] + cast((rounds - round) * terms_in_a_round, DType::f64));
      Expr top = v[2], bottom = real(1, DType::f64);
      for (int term = 0; term < terms_in_a_round; ++term) {
        const Expr k = cast((rounds - round) * terms_in_a_round - term, DType::f64);
        const Expr next_top = choose(is_series, (bottom + top) * v[1], k * (v[0] - k) * bottom);
        bottom = choose(is_series, (v[0] + k) * bottom, ((v[1] + (2 * k) + 1 - v[0]) * bottom) + top) * scale;
        top = next_top * scale;
      }
      return top / bottom;
    })};
  })[0];
}

enum class Tail : uint8_t { lower, upper };

Expr incomplete_gamma(Tail tail, Expr a, Expr x, Expr expansion) {
  const bool is_lower = tail == Tail::lower;
  const Expr density = exp((a * log(x)) - x - log_gamma(a));
  const Expr below = density * (1 + expansion) / a;
  const Expr above = density / (x + 1 - a + expansion);
  const Expr summed = choose(uses_series(a, x), is_lower ? below : 1 - below, is_lower ? 1 - above : above);
  const Expr score = (pow(x / a, 1.0 / 3) - 1 + (1 / (9 * a))) * sqrt(4.5 * a);
  const Expr ordinary = choose(a < nearly_normal, summed, 0.5 * erfc(is_lower ? -score : score));
  const Expr is_all_below = a == 0 || x == infinity;
  const Expr is_all_above = x == 0 || a == infinity;
  const Expr is_undefined = !(a >= 0 && x >= 0) || (a == x && is_all_below);
  return choose(is_undefined, not_a_number,
                choose(is_all_below || is_all_above, cast(is_lower ? is_all_below : is_all_above, a.dtype()),
                       ordinary));
}

Function incomplete_gamma_of(Tail tail) {
  return [=](const Call& call) {
    const DType type = common_type({call["self"], call["other"]}, Domain::floats);
    const Tensor a = cast(call.tensor("self"), DType::f64);
    const Tensor x = cast(call.tensor("other"), DType::f64);
    return elementwise({a, x, gamma_expansion(a, x)},
                       [&](const Exprs& v) { return cast(incomplete_gamma(tail, v[0], v[1], v[2]), type); });
  };
}

// Error functions.

Expr scaled_erfc(Expr x) {
  const Expr asymptotic = inv_sqrtpi / x * power_series(1 / square(x), 8, [](double k) { return 0.5 - k; });
  return choose(x < 25, exp(square(x)) * erfc(x), asymptotic);
}

Expr log_normal_cdf(Expr x) {
  const Expr t = x * (1 / sqrt2);
  return choose(x < -1, log(scaled_erfc(-t) * 0.5) - square(t), log1p(erfc(t) * -0.5));
}

// The z >= 0 with erf(z) = y. `rest` is 1 - y, which holds the digits when y is near 1.
Expr inverse_erf(Expr y, Expr rest) {
  // A fit of z / y to 4e-8, for every `rest` that float64 can hold.
  const Expr t = sqrt(4 - log(rest * (1 + y))) - 2;
  Expr z = y *
           polynomial(t, {0.8862269255, 0.7743572621, 1.003726407, 0.6999724291, 0.5006206373, 0.2564287994,
                          0.1066602036, 0.06257288147, 0.00670087486}) /
           polynomial(t, {1, -0.173429596, 0.843914009, 0.05166712159, 0.2554516222, 0.03261247633,
                          0.04926350493, 0.006700298052});
  if (y.dtype() == DType::f64) {  // A step of Halley's method triples the digits.
    const Expr step = choose(y < 0.5, erf(z) - y, rest - erfc(z)) / (2 * inv_sqrtpi * exp(-square(z)));
    z = z - (step / (1 + (z * step)));
  }
  return choose(rest == 0, infinity, z);
}

Expr inverse_normal_cdf(Expr p) {
  const Expr centred = (2 * p) - 1;
  return copysign(sqrt2 * inverse_erf(abs(centred), 2 * min(p, 1 - p)), centred);
}

}  // namespace

Tensor in_double(const Call& call, Names arguments, const std::function<Expr(const Exprs&)>& formula) {
  Values operands;
  for (const std::string_view name : arguments) operands.push_back(call[name]);
  return cast(pointwise(call.builder(), operands, DType::f64, formula),
              common_type(operands, Domain::to_float));
}

void add_in_double(Registry& registry, Names names, const Unary& formula, std::string_view parameter) {
  add_alike(registry, names, fmt::format("Tensor {}", parameter), [=](const Call& call) {
    return in_double(call, {parameter}, [&](const Exprs& v) { return formula(v[0]); });
  });
}

void add_special_functions(Registry& registry) {
  add_in_double(registry, {"digamma", "special_digamma", "special_psi"}, digamma);
  add_alike(registry, {"polygamma", "special_polygamma"}, "Tensor self, int n", polygamma);
  add_alike(registry, {"mvlgamma", "special_multigammaln"}, "Tensor self, int p", multivariate_log_gamma);
  const std::string_view two = "Tensor self, Tensor other";
  add_alike(registry, {"special_zeta", "special_zeta.self_scalar", "special_zeta.other_scalar"}, two,
            [](const Call& call) {
              return in_double(call, {"self", "other"},
                               [](const Exprs& v) { return hurwitz_zeta(v[0], v[1]); });
            });
  add_alike(registry, {"igamma", "special_gammainc"}, two, incomplete_gamma_of(Tail::lower));
  add_alike(registry, {"igammac", "special_gammaincc"}, two, incomplete_gamma_of(Tail::upper));
  add_unary(registry, {"erfinv", "special_erfinv"}, Domain::to_float,
            [](Expr y) { return copysign(inverse_erf(abs(y), 1 - abs(y)), y); });
  add_in_double(registry, {"special_erfcx"}, scaled_erfc);
  add_in_double(registry, {"special_ndtri"}, inverse_normal_cdf);
  add_in_double(registry, {"special_log_ndtr"}, log_normal_cdf);
  add_unary(registry, {"special_ndtr"}, Domain::to_float,
            [](Expr x) { return (1 + erf(x * (1 / sqrt2))) * 0.5; });
  add_unary(registry, {"special_entr"}, Domain::to_float,
            [](Expr x) { return choose(x < 0, -infinity, zero_or_product(x, -log(x))); });
}

}  // namespace ingot::aten
