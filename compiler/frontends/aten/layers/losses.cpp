// Losses that compare their operands element by element, or row by row.
#include "compiler/frontends/aten/layers/losses.h"

#include <numbers>

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

using Formula = std::function<Expr(const Exprs&)>;

// `formula` takes the named arguments in order. An absent one is a weight of 1.
Tensor elementwise_loss(const Call& call, Names names, const Formula& formula) {
  Values operands;
  for (const std::string_view name : names) operands.push_back(call.has(name) ? call[name] : Value(Expr(1)));
  const DType type = common_type(operands, Domain::to_float);
  return reduce_loss(call, pointwise(call.builder(), operands, compute_type(type), formula), type);
}

// The same for the losses that leave integers as they are.
Tensor exact_loss(const Call& call, Names names, const Formula& formula) {
  Values operands;
  for (const std::string_view name : names) operands.push_back(call[name]);
  const DType type = result_type(operands);
  const Tensor losses = pointwise(call.builder(), operands, compute_type(type), formula);
  return reduce_loss(call, losses, loss_reduction_of(call) == LossReduction::none ? type : sum_type(type));
}

Value smooth_l1_loss(const Call& call) {
  return elementwise_loss(call, {"self", "target", "beta"}, [](const Exprs& v) {
    const Expr error = abs(v[0] - v[1]);
    return choose(error < v[2], 0.5 * square(error) / v[2], error - (0.5 * v[2]));
  });
}

Value huber_loss(const Call& call) {
  return elementwise_loss(call, {"self", "target", "delta"}, [](const Exprs& v) {
    const Expr error = abs(v[0] - v[1]);
    return choose(error < v[2], 0.5 * square(error), v[2] * (error - (0.5 * v[2])));
  });
}

Value binary_cross_entropy(const Call& call) {
  for (const std::string_view name : {"self", "target"}) {
    const Tensor p = call.tensor(name);
    call.builder().check(p.shape(), [&](const Index& i) { return p.at(i) >= 0 && p.at(i) <= 1; }, {},
                         {"binary_cross_entropy takes probabilities, but one is not between 0 and 1"});
  }
  return elementwise_loss(call, {"self", "target", "weight"}, [](const Exprs& v) {
    constexpr int least_logarithm = -100;
    return (((v[1] - 1) * max(log1p(-v[0]), least_logarithm)) - (v[1] * max(log(v[0]), least_logarithm))) *
           v[2];
  });
}

Value binary_cross_entropy_with_logits(const Call& call) {
  const bool favours_positives = call.has("pos_weight");
  return elementwise_loss(call, {"self", "target", "weight", "pos_weight"}, [&](const Exprs& v) {
    const Expr log_probability = log_sigmoid(v[0]);
    const Expr weighted = favours_positives ? log_probability * (((v[3] - 1) * v[1]) + 1) : log_probability;
    return (((1 - v[1]) * v[0]) - weighted) * v[2];
  });
}

Value kl_divergence(const Call& call) {
  const bool is_logarithm = call.flag("log_target");
  return elementwise_loss(call, {"self", "target"}, [&](const Exprs& v) {
    return is_logarithm ? exp(v[1]) * (v[1] - v[0]) : zero_or_product(v[1], log(v[1])) - (v[1] * v[0]);
  });
}

Value poisson_loss(const Call& call) {
  const bool is_logarithm = call.flag("log_input");
  const bool has_stirling_term = call.flag("full");
  return elementwise_loss(call, {"input", "target", "eps"}, [&](const Exprs& v) {
    const Expr count = v[1];
    const Expr loss = is_logarithm ? exp(v[0]) - (count * v[0]) : v[0] - (count * log(v[0] + v[2]));
    const Expr stirling = (count * log(count)) - count + (0.5 * log(2 * std::numbers::pi * count));
    return has_stirling_term ? loss + choose(count <= 1, 0, stirling) : loss;
  });
}

Value hinge_embedding_loss(const Call& call) {
  return elementwise_loss(call, {"self", "target", "margin"}, [](const Exprs& v) {
    return choose(v[1] != 1, relu(v[2] - v[0]), 0) + choose(v[1] != -1, v[0], 0);
  });
}

Value cosine_embedding_loss(const Call& call) {
  const DType type = common_type({call["input1"], call["input2"]}, Domain::to_float);
  const Tensor x = cast(call.tensor("input1"), compute_type(type));
  const Tensor y = cast(call.tensor("input2"), compute_type(type));
  const int rank = call.tensor("target").rank() + 1;
  expect_rank(x, rank, rank, "input1");
  expect_rank(y, rank, rank, "input2");
  const auto dot = [&](Tensor a, Tensor b) { return sum(a * b, {{rank - 1}}); };
  const Values operands{dot(x, y), dot(x, x), dot(y, y), call["target"], call["margin"]};
  const Tensor losses = pointwise(call.builder(), operands, x.dtype(), [](const Exprs& v) {
    constexpr double epsilon = 1e-12;
    const Expr cosine = v[0] / sqrt((v[1] + epsilon) * (v[2] + epsilon));
    return choose(v[3] == 1, 1 - cosine, choose(v[3] == -1, relu(cosine - v[4]), 0));
  });
  return reduce_loss(call, losses, type);
}

void add_regression_losses(Registry& registry) {
  registry.add("mse_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor", [](const Call& call) {
    return elementwise_loss(call, {"self", "target"}, [](const Exprs& v) { return square(v[0] - v[1]); });
  });
  registry.add("l1_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor", [](const Call& call) {
    return exact_loss(call, {"self", "target"}, [](const Exprs& v) { return abs(v[0] - v[1]); });
  });
  registry.add("smooth_l1_loss(Tensor self, Tensor target, int reduction=Mean, float beta=1.0) -> Tensor",
               smooth_l1_loss);
  registry.add("huber_loss(Tensor self, Tensor target, int reduction=Mean, float delta=1.0) -> Tensor",
               huber_loss);
}

void add_likelihood_losses(Registry& registry) {
  registry.add(
      "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean) -> Tensor",
      binary_cross_entropy);
  registry.add(
      "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, "
      "Tensor? pos_weight=None, int reduction=Mean) -> Tensor",
      binary_cross_entropy_with_logits);
  registry.add("kl_div(Tensor self, Tensor target, int reduction=Mean, *, bool log_target=False) -> Tensor",
               kl_divergence);
  registry.add(
      "poisson_nll_loss(Tensor input, Tensor target, bool log_input, bool full, float eps, "
      "int reduction) -> Tensor",
      poisson_loss);
}

void add_margin_losses(Registry& registry) {
  registry.add("soft_margin_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
               [](const Call& call) {
                 return elementwise_loss(call, {"self", "target"},
                                         [](const Exprs& v) { return log1p(exp(-v[0] * v[1])); });
               });
  registry.add(
      "hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=Mean) -> Tensor",
      hinge_embedding_loss);
  const std::string_view pairs =
      "Tensor input1, Tensor input2, Tensor target, float margin=0.0, int reduction=Mean";
  add_alike(registry, {"margin_ranking_loss"}, pairs, [](const Call& call) {
    return elementwise_loss(call, {"input1", "input2", "target", "margin"},
                            [](const Exprs& v) { return relu(v[3] - (v[2] * (v[0] - v[1]))); });
  });
  add_alike(registry, {"cosine_embedding_loss"}, pairs, cosine_embedding_loss);
}

}  // namespace

LossReduction loss_reduction_of(const Call& call) {
  const int64_t code = call.integer("reduction");
  if (code < 0 || code > 2) throw UserError("reduction is {}, not 0, 1 or 2", code);
  return static_cast<LossReduction>(code);
}

Tensor reduce_loss(const Call& call, Tensor losses, DType type) {
  const LossReduction reduction = loss_reduction_of(call);
  if (reduction == LossReduction::none) return cast(losses, type);
  if (reduction == LossReduction::sum) return cast(sum_all(cast(losses, sum_type(losses.dtype()))), type);
  return cast(mean(cast(losses, float_type(losses.dtype())), {axis_range(0, losses.rank())}),
              float_type(type));
}

void add_losses(Registry& registry) {
  add_regression_losses(registry);
  add_likelihood_losses(registry);
  add_margin_losses(registry);
}

}  // namespace ingot::aten
