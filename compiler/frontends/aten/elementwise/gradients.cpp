// The backward operators of activations and slices, which a forward pass with `autograd.grad` records.
#include <numbers>

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/shapes/slicing.h"

namespace ingot::aten {
namespace {

using Gradient = Expr (*)(Expr gradient, Expr x, const Call& call);

Expr parameter(const Call& call, std::string_view name, Expr like) {
  return cast(call.scalar(name), like.dtype());
}

Expr gelu_gradient(Expr gradient, Expr x, const Call& call) {
  using std::numbers::inv_sqrtpi, std::numbers::sqrt2;
  if (call.string("approximate") != "tanh")
    return gradient * (0.5 * (1 + erf(x / sqrt2)) + x * exp(-0.5 * square(x)) * (inv_sqrtpi / sqrt2));
  constexpr double slope = sqrt2 * inv_sqrtpi, cubic = 0.044715;
  const Expr gate = tanh(slope * (x + cubic * x * square(x)));
  return gradient * (0.5 * (1 + gate) + 0.5 * x * (1 - square(gate)) * slope * (1 + 3 * cubic * square(x)));
}

Expr elu_gradient(Expr gradient, Expr x, const Call& call) {
  const Expr scale = parameter(call, "scale", x), floor = parameter(call, "alpha", x) * scale;
  const Expr rate = parameter(call, "input_scale", x);
  return gradient *
         select(x <= 0, rate * (call.flag("is_result") ? x + floor : floor * exp(x * rate)), scale);
}

Value softmax_gradient(const Call& call) {
  const Tensor output = widen(float_tensor(call, "output"));
  const Tensor gradient = cast(call.tensor("grad_output"), output.dtype());
  const Tensor total = sum(gradient * output, {reduction_of(call, output).axes, KeepDim::yes});
  return cast(output * (gradient - total), call.dtype("input_dtype"));
}

Value log_softmax_gradient(const Call& call) {
  const Tensor gradient = widen(with_rank(float_tensor(call, "grad_output"), 1)),
               result = float_tensor(call, "output");
  const Tensor total = sum(gradient, {{call.axis("dim", gradient.rank())}, KeepDim::yes});
  const Tensor found = elementwise(
      {gradient, result, total}, [](const Exprs& v) { return v[0] - exp(cast(v[1], v[0].dtype())) * v[2]; });
  return reshape(cast(found, call.dtype("input_dtype")), result.shape());
}

// Zeros of the input's shape, with the gradient in the part that was taken.
Tensor spread_back(const Call& call, const std::function<Tensor(Tensor, int axis)>& take) {
  const Tensor gradient = call.tensor("grad_output"),
               whole = zeros(call.builder(), call.sizes("input_sizes"), gradient.dtype());
  expect_rank(whole, 1, any_rank, "the input");
  const Tensor part = take(whole, call.axis("dim", whole.rank()));
  return write_through(whole, part, broadcast_to(gradient, part.shape()));
}

}  // namespace

void add_gradients(Registry& registry) {
  const auto add = [&](std::string_view name, std::string_view parameters, Gradient formula) {
    add_alike(registry, {name}, fmt::format("Tensor grad_output, {}", parameters),
              [formula](const Call& call) {
                const Values operands{call["grad_output"], call[call.has("self")     ? "self"
                                                                : call.has("output") ? "output"
                                                                                     : "self_or_result"]};
                return pointwise(call.builder(), operands, common_type(operands, Domain::floats),
                                 [&](const Exprs& v) { return formula(v[0], v[1], call); });
              });
  };
  add("tanh_backward", "Tensor output", [](Expr g, Expr y, const Call&) { return g * (1 - square(y)); });
  add("sigmoid_backward", "Tensor output", [](Expr g, Expr y, const Call&) { return g * (1 - y) * y; });
  add("silu_backward", "Tensor self",
      [](Expr g, Expr x, const Call&) { return g * sigmoid(x) * (1 + x * (1 - sigmoid(x))); });
  add("mish_backward", "Tensor self", [](Expr g, Expr x, const Call&) {
    const Expr gate = tanh(log1p(exp(x)));
    return g * (gate + x * sigmoid(x) * (1 - square(gate)));
  });
  add("gelu_backward", "Tensor self, *, str approximate=\"none\"", gelu_gradient);
  add("elu_backward", "Scalar alpha, Scalar scale, Scalar input_scale, bool is_result, Tensor self_or_result",
      elu_gradient);
  add("threshold_backward", "Tensor self, Scalar threshold",
      [](Expr g, Expr x, const Call& call) { return choose(x <= parameter(call, "threshold", x), 0, g); });
  add("leaky_relu_backward", "Tensor self, Scalar negative_slope, bool self_is_result",
      [](Expr g, Expr x, const Call& call) {
        return select(x > 0, g, g * parameter(call, "negative_slope", x));
      });
  add("hardtanh_backward", "Tensor self, Scalar min_val, Scalar max_val",
      [](Expr g, Expr x, const Call& call) {
        return choose(x <= parameter(call, "min_val", x) || x >= parameter(call, "max_val", x), 0, g);
      });
  add("softplus_backward", "Tensor self, Scalar beta, Scalar threshold",
      [](Expr g, Expr x, const Call& call) {
        const Expr scaled = x * parameter(call, "beta", x);
        return select(scaled > parameter(call, "threshold", x), g, g * sigmoid(scaled));
      });
  add_alike(registry, {"slice_backward"},
            "Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, SymInt end, SymInt step",
            [](const Call& call) {
              return spread_back(call, [&](Tensor x, int axis) {
                return python_slice(x, axis, call.size("start"), call.size("end"), call.size("step"));
              });
            });
  add_alike(registry, {"select_backward"}, "Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index",
            [](const Call& call) {
              return spread_back(
                  call, [&](Tensor x, int axis) { return checked_pick(x, axis, call.size("index")); });
            });
  const std::string_view of_softmax = "Tensor grad_output, Tensor output, int dim, ScalarType input_dtype";
  add_alike(registry, {"_softmax_backward_data"}, of_softmax, softmax_gradient);
  add_alike(registry, {"_log_softmax_backward_data"}, of_softmax, log_softmax_gradient);
}

}  // namespace ingot::aten
