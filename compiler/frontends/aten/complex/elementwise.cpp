// Making complex numbers and taking them apart, and the elementwise functions that mix their parts.
#include <numbers>

#include "compiler/frontends/aten/complex/forms.h"
#include "compiler/frontends/aten/families.h"
#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

using Z = ComplexExpr;

Z constant(double value, Z like) { return {real(value, like.real.dtype()), real(0, like.real.dtype())}; }
Z times_i(Z z) { return {-z.imaginary, z.real}; }
Z over_i(Z z) { return {z.imaginary, -z.real}; }
Z over(Z z, Expr divisor) { return {z.real / divisor, z.imaginary / divisor}; }
Z over(Z z, double divisor) { return over(z, real(divisor, z.real.dtype())); }
Z reciprocal(Z z) { return constant(1, z) / z; }
Z conjugated(Z z) { return {z.real, -z.imaginary}; }
Expr is_zero(Z z) { return z.real == 0 && z.imaginary == 0; }

Z logistic(Z z) {
  const Z decay = exp(Z{-z.real, -z.imaginary});
  return reciprocal({1 + decay.real, decay.imaginary});
}

Z raised(Z base, Z exponent) {
  const auto is = [&](double value) {
    return exponent.real.as_float() == value && exponent.imaginary.as_float() == 0.0;
  };
  if (is(0) || is(1)) return is(0) ? constant(1, base) : base;
  if (is(2) || is(3)) return is(2) ? base * base : base * base * base;
  if (is(-1) || is(-2)) return reciprocal(is(-1) ? base : base * base);
  if (is(0.5) || is(-0.5)) return is(0.5) ? sqrt(base) : reciprocal(sqrt(base));
  return select(is_zero(base) && exponent.real > 0, constant(0, base), exp(exponent * log(base)));
}

// A real result has no imaginary part.
using Formula = Z (*)(Z, Z);

const std::map<std::string_view, Formula>& formulas() {
  static const std::map<std::string_view, Formula> table{
      {"abs", [](Z z, Z) { return Z{magnitude(z), {}}; }},
      {"absolute", [](Z z, Z) { return Z{magnitude(z), {}}; }},
      {"angle", [](Z z, Z) { return Z{phase(z), {}}; }},
      {"isnan", [](Z z, Z) { return Z{is_nan(z.real) || is_nan(z.imaginary), {}}; }},
      {"isinf", [](Z z, Z) { return Z{is_infinite(z.real) || is_infinite(z.imaginary), {}}; }},
      {"isfinite", [](Z z, Z) { return Z{is_finite(z.real) && is_finite(z.imaginary), {}}; }},
      {"isreal", [](Z z, Z) { return Z{z.imaginary == 0, {}}; }},
      {"eq", [](Z a, Z b) { return Z{a.real == b.real && a.imaginary == b.imaginary, {}}; }},
      {"ne", [](Z a, Z b) { return Z{a.real != b.real || a.imaginary != b.imaginary, {}}; }},
      {"conj", [](Z z, Z) { return conjugated(z); }},
      {"_conj", [](Z z, Z) { return conjugated(z); }},
      {"conj_physical", [](Z z, Z) { return conjugated(z); }},
      {"_conj_physical", [](Z z, Z) { return conjugated(z); }},
      {"sgn", [](Z z, Z) { return select(is_zero(z), constant(0, z), over(z, magnitude(z))); }},
      {"square", [](Z z, Z) { return z * z; }},
      {"reciprocal", [](Z z, Z) { return reciprocal(z); }},
      {"div", [](Z a, Z b) { return a / b; }},
      {"divide", [](Z a, Z b) { return a / b; }},
      {"true_divide", [](Z a, Z b) { return a / b; }},
      {"pow", raised},
      {"sqrt", [](Z z, Z) { return sqrt(z); }},
      {"rsqrt", [](Z z, Z) { return reciprocal(sqrt(z)); }},
      {"exp", [](Z z, Z) { return exp(z); }},
      {"log", [](Z z, Z) { return log(z); }},
      {"log2", [](Z z, Z) { return over(log(z), std::numbers::ln2); }},
      {"log10", [](Z z, Z) { return over(log(z), std::numbers::ln10); }},
      {"sigmoid", [](Z z, Z) { return logistic(z); }},
      {"sinh", [](Z z, Z) { return sinh(z); }},
      {"cosh", [](Z z, Z) { return cosh(z); }},
      {"tanh", [](Z z, Z) { return tanh(z); }},
      {"sin", [](Z z, Z) { return over_i(sinh(times_i(z))); }},
      {"cos", [](Z z, Z) { return cosh(times_i(z)); }},
      {"tan", [](Z z, Z) { return over_i(tanh(times_i(z))); }},
  };
  return table;
}

Value apply_formula(Formula formula, const Call& call, std::optional<DType> result) {
  expect(!call.has("rounding_mode"), "complex quotients are not rounded");
  const Value &first = call["self"], &second = call[call.has("other")      ? "other"
                                                    : call.has("exponent") ? "exponent"
                                                                           : "self"];
  const auto real_of = [](const Value& value) -> Value {
    if (const auto* complex = value.as<Complex>()) return parts_of(complex->pairs).real;
    return value.as<std::complex<double>>() != nullptr ? real(0, DType::f64) : value;
  };
  const DType type = result && is_float(part_type(*result)) ? part_type(*result)
                                                            : result_type({real_of(first), real_of(second)});
  const ComplexParts a = complex_parts(call.builder(), first, type),
                     b = complex_parts(call.builder(), second, type);
  bool is_real = false;
  const auto part = [&](Expr Z::* which) {
    return elementwise({a.real, a.imaginary, b.real, b.imaginary}, [&](const Exprs& x) {
      const Z value = formula({x[0], x[1]}, {x[2], x[3]});
      is_real = value.imaginary.is_null();
      return value.*which;
    });
  };
  const Tensor reals = part(&Z::real);
  return is_real ? reals : complex_value({reals, part(&Z::imaginary)});
}

Tensor pairs_of(const Call& call) {
  const auto* complex = call["self"].as<Complex>();
  expect(complex != nullptr, "the tensor must be complex");
  return complex->pairs;
}

Tensor part_view(const Call& call, int part) { return pick(pairs_of(call), pairs_of(call).rank() - 1, part); }

Tensor precise_floats(const Call& call, std::string_view name) {
  const Tensor x = call.tensor(name);
  expect(x.dtype() == DType::f32 || x.dtype() == DType::f64,
         "complex numbers are made of float32 or float64");
  return x;
}

Function maker(std::string_view first, std::string_view second, Z (*make)(Expr, Expr)) {
  return [=](const Call& call) {
    const Tensor a = precise_floats(call, first), b = precise_floats(call, second);
    expect(a.dtype() == b.dtype(), "the operands differ in type");
    return complex_value({elementwise(a, b, [&](Expr x, Expr y) { return make(x, y).real; }),
                          elementwise(a, b, [&](Expr x, Expr y) { return make(x, y).imaginary; })});
  };
}

}  // namespace

Function complex_formula(std::string_view name, std::optional<DType> result) {
  if (name == "real") return [](const Call& call) { return part_view(call, 0); };
  const auto found = formulas().find(name);
  if (found == formulas().end()) return nullptr;
  return [formula = found->second, result](const Call& call) { return apply_formula(formula, call, result); };
}

void add_complex_operators(Registry& registry) {
  registry.add("complex(Tensor real, Tensor imag) -> Tensor",
               maker("real", "imag", [](Expr x, Expr y) { return Z{x, y}; }));
  registry.add("polar(Tensor abs, Tensor angle) -> Tensor", maker("abs", "angle", from_polar));
  registry.add("imag(Tensor(a) self) -> Tensor(a)", [](const Call& call) { return part_view(call, 1); });
  registry.add("view_as_real(Tensor(a) self) -> Tensor(a)", pairs_of);
  registry.add("view_as_complex(Tensor(a) self) -> Tensor(a)", [](const Call& call) {
    const Tensor x = precise_floats(call, "self");
    expect_rank(x, 1, any_rank, "the tensor");
    call.builder().require(x.size(-1) == 2, {"the last size must be 2, not {}", {x.size(-1)}});
    return Complex{slice(x, x.rank() - 1, 0, 2)};
  });
  registry.add("_neg_view(Tensor(a) self) -> Tensor(a)",
               [](const Call& call) { return elementwise(call.tensor("self"), [](Expr x) { return -x; }); });
}

}  // namespace ingot::aten
