// Activations, softmax, and dropout outside training.
#include "compiler/ops/layers/activations.h"

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/layers/normalisation.h"

namespace ingot::aten {
namespace {

// A formula of `self` and then the named settings, which take its type.
Function activation(Domain domain, const std::vector<std::string_view>& settings,
                    Expr (*formula)(const Exprs&)) {
  return [=](const Call& call) {
    Values operands{call.tensor("self")};
    const DType type = common_type(operands, domain);
    for (const std::string_view name : settings) operands.emplace_back(call.scalar(name));
    return pointwise(call.builder(), operands, type, formula);
  };
}

Value gelu_of_kind(const Call& call) {
  const std::string& kind = call.string("approximate");
  if (kind != "none" && kind != "tanh") throw UserError("approximate is '{}', not 'none' or 'tanh'", kind);
  const Tensor x = float_tensor(call, "self");
  return pointwise(call.builder(), {x}, x.dtype(),
                   [&](const Exprs& v) { return kind == "tanh" ? tanh_gelu(v[0]) : gelu(v[0]); });
}

Value hard_shrink(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  return pointwise(call.builder(), {x, rounded_to(call["lambd"], x.dtype())}, x.dtype(),
                   [](const Exprs& v) { return choose(abs(v[0]) <= v[1], 0, v[0]); });
}

Tensor leaky_with(Tensor x, const Value& slope) {
  return pointwise(x.builder(), {x, slope}, x.dtype(), [](const Exprs& v) { return leaky(v[0], v[1]); });
}

Value prelu(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  const Tensor weight = call.tensor("weight");
  const bool is_shared = x.rank() < 2 || weight.rank() == 0;
  return leaky_with(
      x, broadcast_to(is_shared ? reshape(weight, {}) : along_axis(weight, 1, x.rank()), x.shape()));
}

Tensor rrelu(const Call& call) {
  refuse_randomness(call.flag("training"));
  return leaky_with(float_tensor(call, "self"),
                    real((call.real("lower") + call.real("upper")) / 2, DType::f64));
}

Tensor glu_of(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  return glu(x, call.axis("dim", x.rank()));
}

Value log_sigmoid_with_buffer(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  return Tensors{pointwise(call.builder(), {x}, x.dtype(), [](const Exprs& v) { return log_sigmoid(v[0]); }),
                 pointwise(call.builder(), {x}, x.dtype(), [](const Exprs& v) { return exp(-abs(v[0])); })};
}

Function softmax_like(Tensor (*function)(Tensor, int)) {
  return [=](const Call& call) {
    const bool widens = call.flag("half_to_float");
    const Tensor x = call.tensor("self");
    const Tensor input = cast(x, call.dtype_or("dtype", widens ? DType::f32 : x.dtype()));
    const DType type = common_type({input}, Domain::floats);
    const Tensor result = cast(function(with_rank(input, 1), call.axis("dim", x.rank())), type);
    return x.rank() == 0 ? reshape(result, {}) : result;
  };
}

Tensor dropout(const Call& call) {
  refuse_randomness((!call.has("train") || call.flag("train")) && call.real("p") != 0);
  return call.tensor(call.has("input") ? "input" : "self");
}

void add_piecewise_activations(Registry& registry) {
  add_unary(registry, {"relu"}, Domain::numbers, relu);
  add_unary(registry, {"relu6"}, Domain::numbers, [](Expr x) { return min(relu(x), 6); });
  add_unary(registry, {"hardsigmoid"}, Domain::floats, hard_sigmoid);
  add_unary(registry, {"hardswish"}, Domain::floats, hard_swish);
  registry.add("hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor",
               activation(Domain::numbers, {"min_val", "max_val"},
                          [](const Exprs& v) { return clamp(v[0], v[1], v[2]); }));
  registry.add("threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor",
               activation(Domain::numbers, {"threshold", "value"},
                          [](const Exprs& v) { return choose(v[0] <= v[1], v[2], v[0]); }));
  registry.add("hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor", hard_shrink);
  registry.add(
      "softshrink(Tensor self, Scalar lambd=0.5) -> Tensor",
      activation(Domain::floats, {"lambd"}, [](const Exprs& v) { return v[0] - clamp(v[0], -v[1], v[1]); }));
  registry.add("leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor", [](const Call& call) {
    return leaky_with(float_tensor(call, "self"), call.scalar("negative_slope"));
  });
  registry.add("prelu(Tensor self, Tensor weight) -> Tensor", prelu);
  registry.add("_prelu_kernel(Tensor self, Tensor weight) -> Tensor",
               [](const Call& call) { return leaky_with(float_tensor(call, "self"), call["weight"]); });
  const std::string slopes =
      "Scalar lower=0.125, Scalar upper=0.3333333333333333, bool training=False, Generator? generator=None";
  add_alike(registry, {"rrelu"}, "Tensor self, " + slopes, rrelu);
  add_alike(registry, {"rrelu_with_noise"}, "Tensor self, Tensor noise, " + slopes, rrelu);
  add_alike(registry, {"rrelu_with_noise_functional"}, "Tensor self, Tensor noise, " + slopes,
            [](const Call& call) { return Tensors{rrelu(call), call.tensor("noise")}; });
}

void add_smooth_activations(Registry& registry) {
  registry.add("gelu(Tensor self, *, str approximate='none') -> Tensor", gelu_of_kind);
  add_unary(registry, {"silu"}, Domain::floats, silu);
  add_unary(registry, {"mish"}, Domain::floats, mish);
  add_unary(registry, {"selu"}, Domain::floats, selu);
  add_unary(registry, {"log_sigmoid"}, Domain::floats, log_sigmoid);
  registry.add("log_sigmoid_forward(Tensor self) -> (Tensor output, Tensor buffer)", log_sigmoid_with_buffer);
  registry.add("glu(Tensor self, int dim=-1) -> Tensor", glu_of);
  registry.add("elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor",
               activation(Domain::floats, {"alpha", "scale", "input_scale"},
                          [](const Exprs& v) { return exponential_linear(v[0], v[1], v[2], v[3]); }));
  registry.add("celu(Tensor self, Scalar alpha=1.0) -> Tensor",
               activation(Domain::floats, {"alpha"}, [](const Exprs& v) { return celu(v[0], v[1]); }));
  registry.add("softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor",
               activation(Domain::floats, {"beta", "threshold"},
                          [](const Exprs& v) { return softplus(v[0], v[1], v[2]); }));
}

void add_softmaxes(Registry& registry) {
  const std::string_view typed = "Tensor self, int dim, ScalarType? dtype=None";
  const std::string_view widening = "Tensor self, int dim, bool half_to_float";
  const Function plain = softmax_like([](Tensor x, int axis) { return softmax(x, axis); });
  add_alike(registry, {"softmax.int", "special_softmax"}, typed, plain);
  add_alike(registry, {"_softmax"}, widening, plain);
  add_alike(registry, {"log_softmax.int", "special_log_softmax"}, typed, softmax_like(log_softmax));
  add_alike(registry, {"_log_softmax"}, widening, softmax_like(log_softmax));
  add_alike(registry, {"_safe_softmax"}, typed,
            softmax_like([](Tensor x, int axis) { return softmax(x, axis, /*empty_is_zero=*/true); }));
}

void add_dropouts(Registry& registry) {
  // Outside training eager returns the input itself, so a later write to either reaches both.
  for (const std::string_view name :
       {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}) {
    registry.add(fmt::format("{}(Tensor(a) input, float p, bool train) -> Tensor(a)", name), dropout);
    registry.add(fmt::format("{}_(Tensor(a) self, float p, bool train) -> Tensor(a)", name), dropout);
  }
  registry.add("native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
               [](const Call& call) {
                 const Tensor x = dropout(call);
                 return Tensors{x, full(call.builder(), x.shape(), boolean(true))};
               });
}

}  // namespace

void add_activations(Registry& registry) {
  add_piecewise_activations(registry);
  add_smooth_activations(registry);
  add_softmaxes(registry);
  add_dropouts(registry);
}

}  // namespace ingot::aten
