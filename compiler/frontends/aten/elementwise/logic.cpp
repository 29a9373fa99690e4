// Comparisons, classification, bitwise and logical operators, and choices between values.
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/frontends/aten/shapes/select_scatter.h"

namespace ingot::aten {
namespace {

// A comparison rounds a number to the tensor's type first.
Tensor compare(const Call& call, const Binary& relation) {
  const DType type = result_type({call["self"], call["other"]});
  return elementwise(as_tensor(call.builder(), call["self"], type),
                     as_tensor(call.builder(), call["other"], type), relation);
}

Tensor is_close(const Call& call) {
  const Tensor x = call.tensor("self");
  const Tensor y = call.tensor("other");
  require_same_type(x, y);
  const double relative = call.real("rtol");
  const double absolute = call.real("atol");
  const Expr nan_is_equal = boolean(call.flag("equal_nan"));
  return elementwise(x, y, [&](Expr a, Expr b) {
    const Expr is_equal = a == b || (nan_is_equal && is_nan(a) && is_nan(b));
    if (relative == 0 && absolute == 0) return is_equal;
    const DType type = float_type(x.dtype());
    const Expr error = abs(cast(a, type) - cast(b, type));
    const Expr allowed = cast(absolute + abs(relative * widen(cast(b, type))), type);
    return is_equal || (is_finite(error) && error <= allowed);
  });
}

Expr all_hold(Tensor flags, std::string name) {
  return flags.builder().item(reduce(Reducer::min, flags, axis_range(0, flags.rank()), KeepDim::no),
                              std::move(name));
}

Value equal(const Call& call) {
  const Tensor x = call.tensor("self");
  const Tensor y = call.tensor("other");
  if (x.rank() != y.rank()) return boolean(false);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!call.builder().decide(x.size(axis) == y.size(axis), true)) return boolean(false);
  }
  return all_hold(compare(call, [](Expr a, Expr b) { return a == b; }), "equal");
}

// A count outside the type's width shifts every bit out.
Expr shift(Op direction, Expr value, Expr count) {
  const int last_bit = (8 * byte_size(value.dtype())) - 1;
  const Expr is_within = count >= 0 && count <= last_bit;
  const Expr shifted = apply(direction, {value, choose(is_within, count, last_bit)});
  const bool keeps_sign = direction == Op::shift_right && !is_unsigned(value.dtype());
  return keeps_sign ? shifted : choose(is_within, shifted, 0);
}

// Eager refuses a bound or a fill that an integer type cannot hold. Unsigned types let small negatives wrap.
void require_fit(Builder& builder, const Value& value, DType type) {
  const Expr* number = value.as<Expr>();
  if (number == nullptr || number->dtype() != DType::index || !is_integer(type) || byte_size(type) == 8)
    return;
  const int64_t highest = (int64_t{1} << ((8 * byte_size(type)) - (is_unsigned(type) ? 0 : 1))) - 1;
  const int64_t lowest = is_unsigned(type) ? -highest : -highest - 1;
  builder.require(*number >= lowest && *number <= highest,
                  {fmt::format("{{}} does not fit in {}", name_of(type)), {*number}});
}

Tensor where(Tensor condition, const Value& if_true, const Value& if_false, DType type) {
  Builder& builder = condition.builder();
  const Tensors operands{cast(condition, DType::boolean), as_tensor(builder, if_true, type),
                         as_tensor(builder, if_false, type)};
  if (const auto written = as_select_scatter(operands[0], operands[1], operands[2])) return *written;
  return elementwise(operands, [](const Exprs& v) { return select(v[0], v[1], v[2]); });
}

Value masked_fill(const Call& call) {
  const Tensor x = call.tensor("self");
  require_fit(call.builder(), call["value"], x.dtype());
  return where(call.tensor("mask"), call["value"], x, x.dtype());
}

Value clamp_between(const Call& call) {
  const bool has_low = call.has("min");
  const bool has_high = call.has("max");
  Values operands{call["self"]};
  if (has_low) operands.push_back(call["min"]);
  if (has_high) operands.push_back(call["max"]);
  const DType type = result_type(operands);
  for (const Value& operand : operands) require_fit(call.builder(), operand, type);
  return pointwise(call.builder(), operands, type, [&](const Exprs& v) {
    const Expr raised = has_low ? max(v[0], v[1]) : v[0];
    return has_high ? min(raised, v.back()) : raised;
  });
}

void add_comparisons(Registry& registry) {
  const auto add = [&](Names names, Expr (*relation)(Expr, Expr)) {
    add_alike(registry, names, "Tensor self, Tensor other",
              [=](const Call& call) { return compare(call, relation); });
  };
  add({"eq.Tensor", "eq.Scalar"}, operator==);
  add({"ne.Tensor", "ne.Scalar", "not_equal.Tensor", "not_equal.Scalar"}, operator!=);
  add({"lt.Tensor", "lt.Scalar", "less.Tensor", "less.Scalar"}, operator<);
  add({"le.Tensor", "le.Scalar", "less_equal.Tensor", "less_equal.Scalar"}, operator<=);
  add({"gt.Tensor", "gt.Scalar", "greater.Tensor", "greater.Scalar"}, operator>);
  add({"ge.Tensor", "ge.Scalar", "greater_equal.Tensor", "greater_equal.Scalar"}, operator>=);
  const std::string_view closeness =
      "Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False";
  add_alike(registry, {"isclose"}, closeness, is_close);
  add_alike(registry, {"allclose"}, closeness,
            [](const Call& call) { return all_hold(is_close(call), "allclose"); });
  registry.add("equal(Tensor self, Tensor other) -> bool", equal);
}

void add_classifications(Registry& registry) {
  add_unary(registry, {"isnan"}, Domain::to_float, is_nan);
  add_unary(registry, {"isinf"}, Domain::all, is_infinite);
  add_unary(registry, {"isfinite"}, Domain::all, is_finite);
  add_unary(registry, {"isposinf"}, Domain::to_float, [](Expr x) { return x == infinity; });
  add_unary(registry, {"isneginf"}, Domain::to_float, [](Expr x) { return x == -infinity; });
  add_unary(registry, {"isreal"}, Domain::all, [](Expr) { return boolean(true); });
  add_unary(registry, {"signbit"}, Domain::to_float,
            [](Expr x) { return copysign(real(1, x.dtype()), x) < 0; });
}

// `bitwise_and`, Python's `&`, and their like.
void add_bitwise(Registry& registry, std::string_view name, std::string_view python_name, Domain domain,
                 const Binary& formula) {
  const std::string_view with_number = name.ends_with("shift") ? "Tensor_Scalar" : "Scalar";
  for (const std::string_view overload : Names{"Tensor", with_number, "Scalar_Tensor"}) {
    add_binary(registry, {fmt::format("bitwise_{}.{}", name, overload)}, domain, formula);
  }
  for (const std::string_view kind : {"Tensor", "Scalar"}) {
    add_binary(registry, {fmt::format("__{}__.{}", python_name, kind)}, domain, formula);
  }
}

void add_connective(Registry& registry, std::string_view name, Op op) {
  add_bitwise(registry, name, name, Domain::bits, [op](Expr a, Expr b) { return apply(op, {a, b}); });
  registry.add(fmt::format("logical_{}(Tensor self, Tensor other) -> Tensor", name), [op](const Call& call) {
    return pointwise(call.builder(), {call["self"], call["other"]}, DType::boolean,
                     [&](const Exprs& v) { return apply(op, v); });
  });
}

void add_choices(Registry& registry) {
  add_alike(registry, {"where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar"},
            "Tensor condition, Tensor self, Tensor other", [](const Call& call) {
              const DType type = result_type({call["self"], call["other"]});
              return where(call.tensor("condition"), call["self"], call["other"], type);
            });
  add_alike(registry, {"masked_fill.Scalar", "masked_fill.Tensor"}, "Tensor self, Tensor mask, Tensor value",
            masked_fill);
  add_alike(registry, {"clamp", "clamp.Tensor", "clip", "clip.Tensor"},
            "Tensor self, Tensor? min=None, Tensor? max=None", clamp_between);
  add_alike(registry, {"clamp_min", "clamp_min.Tensor"}, "Tensor self, Tensor min", clamp_between);
  add_alike(registry, {"clamp_max", "clamp_max.Tensor"}, "Tensor self, Tensor max", clamp_between);
  registry.add("heaviside(Tensor self, Tensor values) -> Tensor", [](const Call& call) {
    require_same_type(call.tensor("self"), call.tensor("values"));
    return elementwise(call.tensor("self"), call.tensor("values"),
                       [](Expr x, Expr at_zero) { return choose(x == 0, at_zero, cast(x > 0, x.dtype())); });
  });
}

}  // namespace

void add_logic(Registry& registry) {
  add_comparisons(registry);
  add_classifications(registry);
  add_choices(registry);
  add_connective(registry, "and", Op::bit_and);
  add_connective(registry, "or", Op::bit_or);
  add_connective(registry, "xor", Op::bit_xor);
  add_bitwise(registry, "left_shift", "lshift", Domain::integers,
              [](Expr a, Expr b) { return shift(Op::shift_left, a, b); });
  add_bitwise(registry, "right_shift", "rshift", Domain::integers,
              [](Expr a, Expr b) { return shift(Op::shift_right, a, b); });
  add_unary(registry, {"bitwise_not"}, Domain::bits, [](Expr x) { return !x; });
  add_unary(registry, {"logical_not"}, Domain::all, [](Expr x) { return !cast(x, DType::boolean); });
}

}  // namespace ingot::aten
