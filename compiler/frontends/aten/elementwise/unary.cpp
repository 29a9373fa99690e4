// Elementary functions of one tensor: signs, rounding, exponentials and trigonometry.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

using std::numbers::pi;

Unary operation(Op op) {
  return [op](Expr x) { return apply(op, {x}); };
}

Unary rounding(Op op) {
  return [op](Expr x) { return is_float(x.dtype()) ? apply(op, {x}) : x; };
}

Expr sign(Expr x) {
  const DType type = x.dtype();
  return type == DType::boolean ? x : cast(x > 0, type) - cast(x < 0, type);
}

Value round_to_decimals(const Call& call) {
  const int64_t decimals = call.integer("decimals");
  if (decimals == 0 && !is_float(call.tensor("self").dtype())) return call["self"];
  const Tensor x = float_tensor(call, "self");
  const double unit = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  return pointwise(call.builder(), {x}, x.dtype(), [&](const Exprs& v) {
    return decimals < 0 ? apply(Op::round, {v[0] / unit}) * unit : apply(Op::round, {v[0] * unit}) / unit;
  });
}

double largest_finite(DType type) {
  switch (type) {
    case DType::f8e4m3: return 448;
    case DType::f8e5m2: return 57344;
    case DType::f16: return 0x1.ffcp15;
    case DType::bf16: return 0x1.fep127;
    case DType::f32: return FLT_MAX;
    default: return DBL_MAX;
  }
}

Value nan_to_num(const Call& call) {
  const Tensor x = call.tensor("self");
  if (!is_float(x.dtype())) return x;
  const auto given_or = [&](std::string_view name, double otherwise) {
    return call.has(name) ? call[name] : Value(real(otherwise, DType::f64));
  };
  const double largest = largest_finite(x.dtype());
  const Values operands{x, given_or("nan", 0), given_or("posinf", largest), given_or("neginf", -largest)};
  return pointwise(call.builder(), operands, x.dtype(), [](const Exprs& v) {
    return choose(is_nan(v[0]), v[1], choose(v[0] == infinity, v[2], choose(v[0] == -infinity, v[3], v[0])));
  });
}

// The power of two that brings a float64 into [0.5, 1), and what is left.
struct Split {
  Expr mantissa;
  Expr exponent;
};

Split split_float(Expr x) {
  constexpr int64_t exponent_of_half = 1022;
  constexpr int64_t exponent_unit = int64_t{1} << 52;
  constexpr int64_t exponent_bits = 0x7ff * exponent_unit;
  const Expr is_subnormal = abs(x) < DBL_MIN;
  const Expr bits = bit_cast(choose(is_subnormal, x * 0x1p64, x), DType::i64);
  const Expr exponent = ((bits & exponent_bits) / exponent_unit) - exponent_of_half;
  const Expr mantissa = bit_cast((bits & ~exponent_bits) | (exponent_of_half * exponent_unit), DType::f64);
  const Expr is_ordinary = is_finite(x) && x != 0;
  return {.mantissa = choose(is_ordinary, mantissa, x),
          .exponent = choose(is_ordinary, choose(is_subnormal, exponent - 64, exponent), 0)};
}

Value frexp(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  const Tensor wide = cast(x, DType::f64);
  return Tensors{elementwise(wide, [&](Expr v) { return cast(split_float(v).mantissa, x.dtype()); }),
                 elementwise(wide, [](Expr v) { return cast(split_float(v).exponent, DType::i32); })};
}

Value logit(const Call& call) {
  const Tensor x = call.tensor("self");
  const double margin = call.has("eps") ? call.real("eps") : -1;
  return pointwise(call.builder(), {x}, float_type(x.dtype()), [&](const Exprs& v) {
    const Expr low = real(margin, v[0].dtype());
    const Expr p = margin < 0 ? v[0] : choose(v[0] < low, low, min(v[0], 1 - low));
    return log(p / (1 - p));
  });
}

void add_signs_and_rounding(Registry& registry) {
  add_unary(registry, {"abs", "absolute"}, Domain::numbers, [](Expr x) { return abs(x); });
  add_unary(registry, {"neg", "negative"}, Domain::numbers, [](Expr x) { return -x; });
  add_unary(registry, {"sign", "sgn"}, Domain::all, sign);
  add_unary(registry, {"angle"}, Domain::to_float,
            [](Expr x) { return choose(is_nan(x), x, choose(x < 0, real(pi, x.dtype()), 0)); });
  add_unary(registry, {"floor"}, Domain::numbers, rounding(Op::floor));
  add_unary(registry, {"ceil"}, Domain::numbers, rounding(Op::ceil));
  add_unary(registry, {"trunc", "fix"}, Domain::numbers, rounding(Op::trunc));
  add_unary(registry, {"round"}, Domain::numbers, rounding(Op::round));
  add_unary(registry, {"frac"}, Domain::floats, [](Expr x) { return x - trunc(x); });
  add_alike(registry, {"round.decimals", "special_round"}, "Tensor self, *, int decimals=0",
            round_to_decimals);
  registry.add("nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor",
               nan_to_num);
  add_alike(registry, {"frexp.Tensor"}, "Tensor self", frexp);
}

// On real numbers, these give their operand itself.
void add_identities(Registry& registry) {
  for (const std::string_view name : {"positive", "real", "conj", "_conj", "conj_physical", "_conj_physical",
                                      "resolve_conj", "resolve_neg"}) {
    registry.add(fmt::format("{}(Tensor(a) self) -> Tensor(a)", name),
                 [](const Call& call) { return call["self"]; });
  }
}

void add_elementary_functions(Registry& registry) {
  const auto add = [&](Names names, const Unary& formula) {
    add_unary(registry, names, Domain::to_float, formula);
  };
  add({"sqrt"}, operation(Op::sqrt));
  add({"rsqrt"}, [](Expr x) { return 1 / sqrt(x); });
  add({"reciprocal"}, [](Expr x) { return 1 / x; });
  add({"exp"}, operation(Op::exp));
  add({"exp2", "special_exp2"}, operation(Op::exp2));
  add({"expm1", "special_expm1"}, operation(Op::expm1));
  add({"log"}, operation(Op::log));
  add({"log2"}, operation(Op::log2));
  add({"log10"}, operation(Op::log10));
  add({"log1p", "special_log1p"}, operation(Op::log1p));
  add({"sin"}, operation(Op::sin));
  add({"cos"}, operation(Op::cos));
  add({"tan"}, operation(Op::tan));
  add({"asin", "arcsin"}, operation(Op::asin));
  add({"acos", "arccos"}, operation(Op::acos));
  add({"atan", "arctan"}, operation(Op::atan));
  add({"sinh"}, operation(Op::sinh));
  add({"cosh"}, operation(Op::cosh));
  add({"tanh"}, operation(Op::tanh));
  add({"asinh", "arcsinh"}, operation(Op::asinh));
  add({"acosh", "arccosh"}, operation(Op::acosh));
  add({"atanh", "arctanh"}, operation(Op::atanh));
  add({"erf", "special_erf"}, operation(Op::erf));
  add({"erfc", "special_erfc"}, operation(Op::erfc));
  add({"lgamma", "special_gammaln"}, operation(Op::lgamma));
  add({"sigmoid", "special_expit"}, sigmoid);
  add({"sinc", "special_sinc"}, [](Expr x) { return choose(x == 0, 1, sin(pi * x) / (pi * x)); });
  add({"rad2deg"}, [](Expr x) { return x * (180 / pi); });
  add({"deg2rad"}, [](Expr x) { return x * (pi / 180); });
  add_alike(registry, {"logit", "special_logit"}, "Tensor self, float? eps=None", logit);
}

}  // namespace

void add_unary_functions(Registry& registry) {
  add_signs_and_rounding(registry);
  add_identities(registry);
  add_elementary_functions(registry);
}

}  // namespace ingot::aten
