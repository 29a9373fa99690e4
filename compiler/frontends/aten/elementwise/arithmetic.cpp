// Elementwise arithmetic on two or three operands.
#include <numbers>

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/division.h"

namespace ingot::aten {
namespace {

constexpr std::string_view two_operands = "Tensor self, Tensor other";

Values operands_of(const Call& call) { return {call["self"], call["other"]}; }

Shape shape_of(const Value& value) {
  const Tensor* tensor = value.as<Tensor>();
  return tensor != nullptr ? tensor->shape() : Shape{};
}

// An operator whose `alpha` scales an operand and takes no part in promotion.
Function scaling(Domain domain, Expr (*formula)(Expr self, Expr other, Expr alpha)) {
  return [=](const Call& call) {
    const DType type = common_type(operands_of(call), domain);
    const Values operands{rounded_to(call["self"], type), rounded_to(call["other"], type),
                          rounded_to(call["alpha"], type)};
    return pointwise(call.builder(), operands, type,
                     [&](const Exprs& v) { return formula(v[0], v[1], v[2]); });
  };
}

Expr subtract_scaled(Expr a, Expr b, Expr scale) {
  return scale.as_float() == 1.0 ? a - b : add_scaled(a, b, -scale);
}

// Eager keeps all the digits of a single number only where it is the second factor or the divisor.
Tensor scale_by_other(const Call& call, DType type, const Binary& formula) {
  return pointwise(call.builder(), {rounded_to(call["self"], type), call["other"]}, type,
                   [&](const Exprs& v) { return formula(v[0], v[1]); });
}

Value multiply(const Call& call) {
  return scale_by_other(call, result_type(operands_of(call)), std::multiplies<>());
}

// Division.

void refuse_zero_divisor(const Call& call, DType type) {
  Builder& builder = call.builder();
  const Expr is_empty =
      product(broadcast_shapes(builder, shape_of(call["self"]), shape_of(call["other"]))) == 0;
  const Message why{"integer division by zero"};
  if (const Expr* number = call["other"].as<Expr>()) {
    const bool may_wrap = type != DType::i64;
    builder.require((may_wrap ? cast(*number, type) : *number) != 0 || is_empty, why);
    return;
  }
  const Tensor divisor = cast(call.tensor("other"), type);
  builder.check(divisor.shape(), [&](const Index& i) { return divisor.at(i) != 0 || is_empty; }, {}, why);
}

DType checked_division_type(const Call& call) {
  const DType type = common_type(operands_of(call), Domain::numbers);
  if (is_integer(type)) refuse_zero_divisor(call, type);
  return type;
}

Tensor divide(const Call& call, const Binary& formula) {
  return scale_by_other(call, checked_division_type(call), formula);
}

Function division(const Binary& formula) {
  return [=](const Call& call) { return divide(call, formula); };
}

Function modulo(const Binary& formula) {
  return [=](const Call& call) {
    const DType type = checked_division_type(call);
    return pointwise(call.builder(), {rounded_to(call["self"], type), rounded_to(call["other"], type)}, type,
                     [&](const Exprs& v) { return formula(v[0], v[1]); });
  };
}

Value divide_with_mode(const Call& call) {
  if (!call.has("rounding_mode")) {
    return scale_by_other(call, common_type(operands_of(call), Domain::to_float), std::divides<>());
  }
  const std::string& mode = call.string("rounding_mode");
  if (mode == "floor") return divide(call, floored_quotient);
  if (mode != "trunc") throw UserError("rounding_mode is '{}', not 'floor' or 'trunc'", mode);
  const DType type = result_type(operands_of(call));
  const bool rounds_first = !shape_of(call["other"]).empty();
  return divide(call, [&](Expr a, Expr b) {
    if (!is_float(type)) return apply(Op::div, {a, b});
    return trunc(rounds_first ? widen(cast(a / b, type)) : a / b);
  });
}

Function from_common_divisor(Expr (*formula)(Expr a, Expr b, Expr divisor)) {
  return [=](const Call& call) {
    const DType type = common_type(operands_of(call), Domain::integers);
    const Tensor x = cast(call.tensor("self"), type);
    const Tensor y = cast(call.tensor("other"), type);
    return elementwise(x, y, [&](Expr a, Expr b) { return formula(a, b, apply(Op::gcd, {a, b})); });
  };
}

// Powers.

Tensor raise(Builder& builder, const Value& base, const Value& exponent, DType type) {
  if (const Expr* number = exponent.as<Expr>(); number != nullptr && is_integer(type)) {
    builder.require(cast(*number, DType::index) >= 0, {"an integer cannot be raised to a negative power"});
  }
  const auto rounded = [&](Expr v) { return widen(cast(v, type)); };
  return pointwise(builder, {base, exponent}, type,
                   [&](const Exprs& v) { return power(rounded(v[0]), rounded(v[1])); });
}

Value raise_promoted(const Call& call) {
  return raise(call.builder(), call["self"], call["exponent"], result_type({call["self"], call["exponent"]}));
}

Value raise_in_double(const Call& call) {
  return raise(call.builder(), call["self"], call["exponent"], DType::f64);
}

Value ldexp(const Call& call) {
  const DType type = common_type(operands_of(call), Domain::to_float);
  // In two factors, because the power alone may overflow where the result does not.
  const bool is_whole = !is_float(call.tensor("other").dtype());
  const auto formula = [&](const Exprs& v) {
    if (!is_whole) return v[0] * apply(Op::exp2, {v[1]});
    const Expr exponent = max(min(v[1], 2046), -2148);
    const Expr half = floor(exponent * 0.5);
    return v[0] * apply(Op::exp2, {half}) * apply(Op::exp2, {exponent - half});
  };
  return cast(pointwise(call.builder(), operands_of(call), is_whole ? DType::f64 : type, formula), type);
}

// The rest.

Value next_after(const Call& call) {
  const DType type = common_type(operands_of(call), Domain::floats);
  const Tensor x = as_tensor(call.builder(), call["self"], type);
  return elementwise(x, as_tensor(call.builder(), call["other"], type), [&](Expr a, Expr b) {
    if (!is_half(type)) return apply(Op::nextafter, {a, b});
    const Expr bits = bit_cast(a, DType::i16);
    const Expr least = (bit_cast(b, DType::i16) & INT16_MIN) | 1;
    const Expr stepped = choose(a == 0, least, choose((a < b) ^ (a > 0), bits - 1, bits + 1));
    return choose(is_nan(a), a, choose(is_nan(b) || a == b, b, bit_cast(stepped, type)));
  });
}

Value lerp(const Call& call) {
  const Values operands{call["self"], call["end"], call["weight"]};
  return pointwise(call.builder(), operands, common_type(operands, Domain::floats), [](const Exprs& v) {
    // From the nearer end, so that weights 0 and 1 give the ends exactly.
    const Expr is_near_start = abs(v[2]) < 0.5;
    return fma(choose(is_near_start, v[2], v[2] - 1), v[1] - v[0], choose(is_near_start, v[0], v[1]));
  });
}

Function adding_combination(Domain domain, const Binary& combine) {
  return [=](const Call& call) {
    Values operands{call["self"], call["tensor1"], call["tensor2"]};
    const DType type = common_type(operands, domain);
    operands.push_back(call["value"]);
    return pointwise(call.builder(), operands, type,
                     [&](const Exprs& v) { return v[0] + combine(v[3] * v[1], v[2]); });
  };
}

Binary operation(Op op) {
  return [op](Expr a, Expr b) { return apply(op, {a, b}); };
}

Binary ignoring_nan(Op op) {
  return [=](Expr a, Expr b) { return choose(is_nan(a), b, choose(is_nan(b), a, apply(op, {a, b}))); };
}

void add_sums_and_products(Registry& registry) {
  const std::string_view scaled = "Tensor self, Tensor other, *, Scalar alpha=1";
  add_alike(registry, {"add.Tensor", "add.Scalar"}, scaled, scaling(Domain::all, add_scaled));
  add_alike(registry, {"sub.Tensor", "sub.Scalar", "subtract.Tensor", "subtract.Scalar"}, scaled,
            scaling(Domain::numbers, subtract_scaled));
  add_alike(
      registry, {"rsub.Tensor", "rsub.Scalar"}, scaled,
      scaling(Domain::numbers, [](Expr a, Expr b, Expr alpha) { return subtract_scaled(b, a, alpha); }));
  add_alike(
      registry, {"_add_relu.Tensor", "_add_relu.Scalar"}, scaled,
      scaling(Domain::numbers, [](Expr a, Expr b, Expr alpha) { return relu(add_scaled(a, b, alpha)); }));
  add_alike(registry, {"mul.Tensor", "mul.Scalar", "multiply.Tensor", "multiply.Scalar"}, two_operands,
            multiply);
  const std::string_view combined = "Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1";
  add_alike(registry, {"addcmul"}, combined, adding_combination(Domain::numbers, std::multiplies<>()));
  add_alike(registry, {"addcdiv"}, combined, adding_combination(Domain::floats, std::divides<>()));
  add_alike(registry, {"lerp.Scalar", "lerp.Tensor"}, "Tensor self, Tensor end, Tensor weight", lerp);
}

void add_divisions(Registry& registry) {
  add_alike(registry,
            {"div.Tensor", "div.Scalar", "divide.Tensor", "divide.Scalar", "true_divide.Tensor",
             "true_divide.Scalar"},
            two_operands, divide_with_mode);
  add_alike(registry, {"div.Tensor_mode", "div.Scalar_mode", "divide.Tensor_mode", "divide.Scalar_mode"},
            "Tensor self, Tensor other, *, str? rounding_mode", divide_with_mode);
  add_alike(registry, {"floor_divide", "floor_divide.Scalar"}, two_operands, division(floored_quotient));
  add_alike(registry, {"remainder.Tensor", "remainder.Scalar", "remainder.Scalar_Tensor"}, two_operands,
            modulo(floored_remainder));
  add_alike(registry, {"prims::div"}, two_operands, division(operation(Op::div)));
  add_alike(registry, {"fmod.Tensor", "fmod.Scalar"}, two_operands, modulo(truncated_remainder));
  add_alike(registry, {"gcd"}, two_operands, from_common_divisor([](Expr, Expr, Expr gcd) { return gcd; }));
  add_alike(registry, {"lcm"}, two_operands, from_common_divisor([](Expr a, Expr b, Expr gcd) {
              // Eager's narrow integers wrap only after the magnitude is taken.
              const DType wide = byte_size(a.dtype()) < 4 ? DType::i32 : a.dtype();
              const Expr multiple = abs(cast(apply(Op::div, {a, gcd}), wide) * cast(b, wide));
              return choose(gcd == 0, gcd, cast(multiple, a.dtype()));
            }));
}

void add_powers(Registry& registry) {
  const std::string_view raised = "Tensor self, Tensor exponent";
  add_alike(registry, {"pow.Tensor_Tensor", "pow.Tensor_Scalar", "pow.Scalar"}, raised, raise_promoted);
  add_alike(registry, {"float_power.Tensor_Tensor", "float_power.Tensor_Scalar", "float_power.Scalar"},
            raised, raise_in_double);
  registry.add("square(Tensor self) -> Tensor", [](const Call& call) {
    return raise(call.builder(), call["self"], Expr(2), result_type({call["self"], Expr(2)}));
  });
  registry.add("ldexp.Tensor(Tensor self, Tensor other) -> Tensor", ldexp);
}

void add_logarithms(Registry& registry) {
  using std::numbers::ln2;
  add_binary(registry, {"logaddexp"}, Domain::floats, log_add_exp);
  add_binary(registry, {"logaddexp2"}, Domain::floats, [](Expr a, Expr b) {
    return choose(is_infinite(a) && a == b, a, max(a, b) + (log1p(exp(-abs(a - b) * ln2)) * (1 / ln2)));
  });
  add_binary(registry,
             {"xlogy.Tensor", "xlogy.Scalar_Self", "xlogy.Scalar_Other", "special_xlogy",
              "special_xlogy.self_scalar", "special_xlogy.other_scalar"},
             Domain::to_float,
             [](Expr x, Expr y) { return choose(is_nan(y), y, zero_or_product(x, log(y))); });
  add_binary(registry, {"special_xlog1py", "special_xlog1py.self_scalar", "special_xlog1py.other_scalar"},
             Domain::to_float,
             [](Expr x, Expr y) { return choose(is_nan(y), y, zero_or_product(x, log1p(y))); });
}

}  // namespace

void add_arithmetic(Registry& registry) {
  add_sums_and_products(registry);
  add_divisions(registry);
  add_powers(registry);
  add_logarithms(registry);
  add_binary(registry, {"maximum", "max.other"}, Domain::all, operation(Op::max));
  add_binary(registry, {"minimum", "min.other"}, Domain::all, operation(Op::min));
  add_binary(registry, {"fmax"}, Domain::all, ignoring_nan(Op::max));
  add_binary(registry, {"fmin"}, Domain::all, ignoring_nan(Op::min));
  add_binary(registry, {"copysign.Tensor", "copysign.Scalar"}, Domain::to_float, copysign);
  add_binary(registry, {"atan2", "arctan2"}, Domain::to_float, operation(Op::atan2));
  add_binary(registry, {"hypot"}, Domain::floats, operation(Op::hypot));
  add_alike(registry, {"nextafter"}, two_operands, next_after);
}

}  // namespace ingot::aten
