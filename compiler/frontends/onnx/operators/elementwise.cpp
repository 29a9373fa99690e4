// Arithmetic, logic, activations and casts.
#include "compiler/frontends/onnx/operators/conversions.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/division.h"
#include "compiler/ops/layers/activations.h"
#include "compiler/ops/shapes/bit_casts.h"

namespace ingot::onnx {
namespace {

using Unary = std::function<Expr(Expr)>;
using Binary = std::function<Expr(Expr, Expr)>;

// 16-bit floats are rounded once.
Tensor on_floats(const Call& call, const Unary& function) {
  const Tensor x = call.floats(0);
  return elementwise(x, [&](Expr value) { return cast(function(widen(value)), x.dtype()); });
}

Tensor combined(const Call& call, const Tensors& operands, const Binary& function) {
  for (const Tensor operand : operands) require_same_type(operands[0], operand);
  return call.pointwise(operands, [&](const Exprs& v) {
    Expr total = v[0];
    for (size_t i = 1; i < v.size(); ++i) total = function(total, v[i]);
    return total;
  });
}

Tensor of_two(const Call& call, const Binary& function) {
  return combined(call, {call.tensor(0), call.tensor(1)}, function);
}

Tensor divided(const Call& call, const Binary& function) {
  const Tensor divisor = call.tensor(1);
  const Message why{"integer division by zero"};
  if (!is_float(divisor.dtype())) {
    if (call.known(divisor)) {
      for (const Expr each : call.sizes(1)) call.builder().require(each != 0, why);
    } else {
      call.builder().check(divisor.shape(), [&](const Index& i) { return divisor.at(i) != 0; }, {}, why);
    }
  }
  return of_two(call, function);
}

Tensor raised(const Call& call) {
  const DType type = call.tensor(0).dtype();
  const bool is_mixed = !is_float(type) && is_float(call.tensor(1).dtype());
  const DType wide = is_mixed ? DType::f64 : compute_type(type);
  return call.pointwise({call.tensor(0), call.tensor(1)}, [&](const Exprs& v) {
    return cast(power(cast(v[0], wide), cast(v[1], wide)), type);
  });
}

// A count outside the type's width shifts every bit out.
Tensor shifted(const Call& call) {
  expect_indices(call.tensor(0));
  const bool is_left = call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return of_two(call, [&](Expr x, Expr count) {
    const int last = bit_width(x.dtype()) - 1;
    const Expr moved = apply(is_left ? Op::shift_left : Op::shift_right, {x, count & last});
    const Expr emptied = is_left ? integer(0, x.dtype()) : -cast(x < 0, x.dtype());
    return select(count >= 0 && count <= last, moved, emptied);
  });
}

Tensor clipped(const Call& call) {
  Tensor x = call.tensor(0);
  for (const bool is_upper : {false, true}) {
    const Binary bound = [&](Expr a, Expr b) { return is_upper ? min(a, b) : max(a, b); };
    const char* const name = is_upper ? "max" : "min";
    if (const auto given = call.optional(is_upper ? 2 : 1))
      x = combined(call, {x, reshape(*given, {})}, bound);
    if (call.find(name) != nullptr)
      x = elementwise(x, [&](Expr v) { return bound(v, real(call.number(name, 0), v.dtype())); });
  }
  return x;
}

Tensor chosen(const Call& call) {
  require_same_type(call.tensor(1), call.tensor(2));
  expect(call.tensor(0).dtype() == DType::boolean, "the condition must hold booleans");
  return call.pointwise({call.tensor(0), call.tensor(1), call.tensor(2)},
                        [](const Exprs& v) { return select(v[0], v[1], v[2]); });
}

Tensor converted(const Call& call, DType type) {
  call.ignore({"round_mode"});
  const bool saturates = call.flag("saturate", true);
  return elementwise(call.tensor(0), [&](Expr x) { return convert(x, type, saturates); });
}

Tensors dropout(const Call& call) {
  call.ignore({"seed", "ratio", "is_test"});
  const Expr ratio = call.has(1) ? cast(call.scalar(1), DType::f64) : real(0.5, DType::f64);
  if (call.has(2)) {
    call.builder().require(!cast(call.scalar(2), DType::boolean) || ratio == 0,
                           {"Dropout is not supported in training mode"});
  }
  const Tensor x = call.tensor(0);
  return {x, full(call.builder(), x.shape(), integer(1, call.opset() < 10 ? x.dtype() : DType::boolean))};
}

void add_arithmetic(Registry& registry) {
  const std::pair<std::string_view, Op> binaries[] = {{"Add", Op::add},          {"Sub", Op::sub},
                                                      {"Mul", Op::mul},          {"Equal", Op::eq},
                                                      {"Less", Op::lt},          {"LessOrEqual", Op::le},
                                                      {"And", Op::bit_and},      {"Or", Op::bit_or},
                                                      {"Xor", Op::bit_xor},      {"BitwiseAnd", Op::bit_and},
                                                      {"BitwiseOr", Op::bit_or}, {"BitwiseXor", Op::bit_xor}};
  for (const auto& [name, op] : binaries) {
    registry.add(name, [which = op](const Call& call) {
      return of_two(call, [&](Expr a, Expr b) { return apply(which, {a, b}); });
    });
  }
  registry.add("Greater",
               [](const Call& call) { return of_two(call, [](Expr a, Expr b) { return a > b; }); });
  registry.add("GreaterOrEqual",
               [](const Call& call) { return of_two(call, [](Expr a, Expr b) { return a >= b; }); });
  registry.add("Div", [](const Call& call) {
    return divided(call, [](Expr a, Expr b) { return apply(Op::div, {a, b}); });
  });
  registry.add("Mod", [](const Call& call) {
    return divided(call, call.flag("fmod") ? truncated_remainder : floored_remainder);
  });
  for (const auto& [name, op] : {std::pair{"Max", Op::max}, {"Min", Op::min}, {"Sum", Op::add}}) {
    registry.add(name, [which = op](const Call& call) {
      return combined(call, call.tensors(), [&](Expr a, Expr b) { return apply(which, {a, b}); });
    });
  }
  registry.add("Mean", [](const Call& call) {
    const DType type = call.floats(0).dtype();
    Tensors terms = call.tensors();
    for (Tensor& term : terms) term = widen(term);
    return elementwise(combined(call, terms, std::plus<Expr>()),
                       [&](Expr total) { return cast(total / terms.size(), type); });
  });
  registry.add("Pow", raised);
  registry.add("BitShift", shifted);
  registry.add("Clip", clipped);
  registry.add("Where", chosen);
  registry.add("PRelu", [](const Call& call) {
    expect(call.opset() >= 7, "it is supported from opset 7");
    return of_two(call, [](Expr x, Expr slope) { return select(x < 0, x * slope, x); });
  });
}

void add_unary(Registry& registry) {
  const std::pair<std::string_view, Op> functions[] = {
      {"Abs", Op::abs},     {"Neg", Op::neg},     {"Not", Op::bit_not}, {"BitwiseNot", Op::bit_not},
      {"Floor", Op::floor}, {"Ceil", Op::ceil},   {"Round", Op::round}, {"Sqrt", Op::sqrt},
      {"Expm1", Op::expm1}, {"Log1p", Op::log1p}, {"Sin", Op::sin},     {"Cos", Op::cos},
      {"Tan", Op::tan},     {"Asin", Op::asin},   {"Acos", Op::acos},   {"Sinh", Op::sinh},
      {"Cosh", Op::cosh},   {"Tanh", Op::tanh},   {"Asinh", Op::asinh}, {"Acosh", Op::acosh},
      {"Atanh", Op::atanh}, {"Erf", Op::erf}};
  for (const auto& [name, op] : functions) {
    registry.add(name, [which = op](const Call& call) {
      return elementwise(call.tensor(0), [&](Expr x) { return apply(which, {x}); });
    });
  }
  registry.add("Exp", [](const Call& call) {
    return Value{.content = elementwise(call.tensor(0), [](Expr x) { return exp(x); }),
                 .exponents = call.tensor(0)};
  });
  registry.add("Log", [](const Call& call) {
    const auto& closer = call.value(0).logarithm;
    return closer ? closer() : elementwise(call.tensor(0), [](Expr x) { return log(x); });
  });
  registry.add("Relu", [](const Call& call) { return elementwise(call.tensor(0), relu); });
  registry.add("IsNaN", [](const Call& call) { return elementwise(call.tensor(0), is_nan); });
  registry.add("IsInf", [](const Call& call) {
    const Expr above = boolean(call.flag("detect_positive", true));
    const Expr below = boolean(call.flag("detect_negative", true));
    return elementwise(widen(call.tensor(0)),
                       [&](Expr x) { return is_infinite(x) && ((above && x > 0) || (below && x < 0)); });
  });
  registry.add("Sign", [](const Call& call) {
    return elementwise(call.tensor(0), [](Expr x) { return choose(x > 0, 1, choose(x < 0, -1, x)); });
  });
}

Unary gelu_of(const Call& call) {
  return call.choice("approximate", {"none", "tanh"}) == "tanh" ? tanh_gelu : gelu;
}

Unary swish_of(const Call& call, double otherwise) {
  return [alpha = call.number("alpha", otherwise)](Expr x) {
    return alpha == 1 ? silu(x) : x * sigmoid(x * alpha);
  };
}

Tensor gated(const Call& call, const Unary& gate) {
  require_shape(call.floats(1), call.floats(0).shape(), "the value");
  return of_two(call, [&](Expr a, Expr b) { return cast(gate(widen(a)) * widen(b), a.dtype()); });
}

Tensor after_bias(const Call& call, const Unary& function) {
  const Tensor x = call.floats(0);
  if (!call.has(1)) return on_floats(call, function);
  return of_two(call, [&](Expr a, Expr b) { return cast(function(widen(a) + widen(b)), x.dtype()); });
}

void add_activations(Registry& registry) {
  const auto add = [&](std::string_view name, Expr (*function)(Expr, const Call&)) {
    registry.add(name, [function](const Call& call) {
      return on_floats(call, [&](Expr x) { return function(x, call); });
    });
  };
  add("Reciprocal", [](Expr x, const Call&) { return 1 / x; });
  add("Sigmoid", [](Expr x, const Call&) { return sigmoid(x); });
  add("HardSwish", [](Expr x, const Call&) { return hard_swish(x); });
  add("Mish", [](Expr x, const Call&) { return mish(x); });
  add("Softplus", [](Expr x, const Call&) { return relu(x) + log1p(exp(-abs(x))); });
  add("Softsign", [](Expr x, const Call&) { return x / (1 + abs(x)); });
  add("Gelu", [](Expr x, const Call& call) { return gelu_of(call)(x); });
  add("Swish", [](Expr x, const Call& call) { return swish_of(call, 1)(x); });
  add("com.microsoft.Gelu", [](Expr x, const Call&) { return gelu(x); });
  add("com.microsoft.QuickGelu", [](Expr x, const Call& call) { return swish_of(call, 1.702)(x); });
  add("LeakyRelu",
      [](Expr x, const Call& call) { return leaky(x, real(call.number("alpha", 0.01F), x.dtype())); });
  add("ThresholdedRelu", [](Expr x, const Call& call) { return choose(x > call.number("alpha", 1), x, 0); });
  add("Celu", [](Expr x, const Call& call) { return celu(x, real(call.number("alpha", 1), x.dtype())); });
  add("Elu", [](Expr x, const Call& call) {
    return select(x < 0, call.number("alpha", 1) * apply(Op::expm1, {x}), x);
  });
  add("Selu", [](Expr x, const Call& call) {
    return call.number("gamma", 1.0507010221481323) *
           select(x > 0, x, call.number("alpha", 1.6732631921768188) * apply(Op::expm1, {x}));
  });
  add("HardSigmoid", [](Expr x, const Call& call) {
    return max(min(x * call.number("alpha", 0.2F) + call.number("beta", 0.5), 1), 0);
  });
  add("Shrink", [](Expr x, const Call& call) {
    const double bias = call.number("bias", 0), limit = call.number("lambd", 0.5);
    return select(x < -limit, x + bias, choose(x > limit, x - bias, 0));
  });
  registry.add("GeGLU", [](const Call& call) { return gated(call, gelu_of(call)); });
  registry.add("SwiGLU", [](const Call& call) { return gated(call, swish_of(call, 1)); });
  registry.add("com.microsoft.FastGelu", [](const Call& call) { return after_bias(call, tanh_gelu); });
  registry.add("com.microsoft.BiasGelu", [](const Call& call) { return after_bias(call, gelu); });
}

}  // namespace

void add_elementwise(Registry& registry) {
  add_arithmetic(registry);
  add_unary(registry);
  add_activations(registry);
  registry.add("Identity", [](const Call& call) { return call.value(0); });
  registry.add("Dropout", dropout);
  registry.add("Cast", [](const Call& call) { return converted(call, dtype_of(call.integer("to"))); });
  registry.add("CastLike", [](const Call& call) {
    expect(call.value(1).bits == 0, "casts to integers of under 8 bits are not supported");
    return converted(call, call.tensor(1).dtype());
  });
  registry.add("BitCast", [](const Call& call) {
    const Tensor x = call.tensor(0);
    const DType type = dtype_of(call.integer("to"));
    expect(call.value(0).bits == 0 && bit_width(type) == bit_width(x.dtype()), "the types differ in width");
    return reshape(reinterpreted(with_rank(x, 1), type), x.shape());
  });
}

}  // namespace ingot::onnx
