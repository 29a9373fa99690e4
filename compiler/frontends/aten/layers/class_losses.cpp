// Losses whose targets name classes.
#include <algorithm>

#include "compiler/frontends/aten/layers/losses.h"
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/layers/normalisation.h"

namespace ingot::aten {
namespace {

int class_axis(Tensor scores) {
  expect_rank(scores, 1, any_rank, "the input");
  return scores.rank() == 1 ? 0 : 1;
}

Tensor class_targets(const Call& call, std::string_view name = "target") {
  const Tensor target = call.tensor(name);
  if (!is_integer(target.dtype())) throw UserError("{} must hold integers", name);
  return cast(target, DType::i64);
}

Expr is_class(Expr target, Expr classes) { return target >= 0 && target < cast(classes, DType::i64); }

void check_targets(Tensor target, Expr classes, const Element& is_exempt) {
  target.builder().check(
      target.shape(), [&](const Index& i) { return is_class(target.at(i), classes) || is_exempt(i); },
      [&](const Index& i) { return target.at(i); }, {"target {} is not one of the {} classes", {classes}});
}

Tensor class_weights(const Call& call, Expr classes, DType type) {
  if (!call.has("weight")) return full(call.builder(), {classes}, real(1, type));
  const Tensor weights = cast(call.tensor("weight"), type);
  require_shape(weights, {classes}, "weight");
  return weights;
}

// Each sample's weighted negative log-likelihood, and its weight. Both are zero where it is ignored.
struct Likelihoods {
  Tensor losses;
  Tensor weights;
};

Likelihoods likelihoods_of(const Call& call, Tensor log_probabilities, double smoothing) {
  Builder& builder = call.builder();
  const int axis = class_axis(log_probabilities);
  const Expr classes = log_probabilities.size(axis);
  const Shape samples = without(log_probabilities.shape(), axis);
  const Tensor target = samples.empty() ? reshape(class_targets(call), {}) : class_targets(call);
  require_shape(target, samples, "target");
  const auto is_ignored = [&](const Index& i) {
    return target.at(i) == cast(call.size("ignore_index"), DType::i64);
  };
  check_targets(target, classes, is_ignored);
  builder.require(classes > 0 || product(samples) == 0, {"there are no classes"});

  const Tensor weight = class_weights(call, classes, log_probabilities.dtype());
  const Tensor all_classes =
      sum(log_probabilities * along_axis(weight, axis, log_probabilities.rank()), {{axis}});
  const auto class_of = [&](const Index& i) { return trusted(target.at(i), classes); };
  const Tensor losses = builder.map(samples, [&](const Index& i) {
    const Expr own = log_probabilities.at(inserted(i, axis, class_of(i))) * weight.at({class_of(i)});
    const Expr shared = all_classes.at(i) / cast(classes, own.dtype());
    return choose(is_ignored(i), 0, smoothing > 0 ? -(((1 - smoothing) * own) + (smoothing * shared)) : -own);
  });
  return {losses, builder.map(samples, [&](const Index& i) {
            return choose(is_ignored(i), 0, weight.at({class_of(i)}));
          })};
}

// The loss and the total weight.
Tensors reduce_likelihoods(const Call& call, const Likelihoods& each, LossReduction reduction, DType type) {
  const bool is_unreduced = reduction == LossReduction::none;
  const Tensor total_weight = is_unreduced && each.losses.rank() > 0 ? full(call.builder(), {}, real(0, type))
                                                                     : sum_all(each.weights);
  Tensor loss = is_unreduced ? each.losses : sum_all(each.losses);
  if (reduction == LossReduction::mean) loss = loss / total_weight;
  return {cast(loss, type), cast(total_weight, type)};
}

Tensors negative_log_likelihood(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  return reduce_likelihoods(call, likelihoods_of(call, widen(x), 0), loss_reduction_of(call), x.dtype());
}

Tensor cross_entropy(const Call& call, Tensor scores, LossReduction reduction) {
  const int axis = class_axis(scores);
  const Tensor log_probabilities = log_softmax(scores, axis);
  const double smoothing = call.has("label_smoothing") ? call.real("label_smoothing") : 0;
  if (!is_float(call.tensor("target").dtype())) {
    return reduce_likelihoods(call, likelihoods_of(call, log_probabilities, smoothing), reduction,
                              scores.dtype())[0];
  }
  const DType type = log_probabilities.dtype();
  const Expr classes = scores.size(axis);
  require_shape(call.tensor("target"), scores.shape(), "target");
  const Tensor weight = along_axis(class_weights(call, classes, type), axis, scores.rank());
  const Tensor terms =
      pointwise(call.builder(), {log_probabilities, call["target"], weight}, type, [&](const Exprs& v) {
        const Expr share =
            smoothing > 0 ? (v[1] * (1 - smoothing)) + (smoothing / cast(classes, type)) : v[1];
        return -(v[0] * share * v[2]);
      });
  const Tensor losses = sum(terms, {{axis}});
  const Tensor ones = full(call.builder(), losses.shape(), real(1, type));
  return reduce_likelihoods(call, {losses, ones}, reduction, result_type({scores, call["target"]}))[0];
}

Tensor linear_cross_entropy(const Call& call) {
  LossReduction reduction = LossReduction::none;
  if (call.has("reduction"))
    reduction = call.string("reduction") == "sum" ? LossReduction::sum : LossReduction::mean;
  const Tensor scores =
      linear(float_tensor(call, "input"), call.tensor("linear_weight"), call.optional_tensor("linear_bias"));
  return cross_entropy(call, scores, reduction);
}

// Margins.

// `self` as [samples, classes].
Tensor score_rows(const Call& call) {
  const Tensor x = widen(float_tensor(call, "self"));
  expect_rank(x, 0, 2, "self");
  return x.rank() == 2 ? x : reshape(x, {1, x.numel()});
}

Tensor reduce_rows(const Call& call, Tensor totals, Expr classes, bool is_single) {
  const Tensor losses = elementwise(totals, [&](Expr total) { return total / cast(classes, total.dtype()); });
  return reduce_loss(call, is_single ? reshape(losses, {}) : losses, call.tensor("self").dtype());
}

Value multi_margin_loss(const Call& call) {
  const Tensor x = score_rows(call);
  const Expr classes = x.size(1);
  const Tensor target = reshape(class_targets(call), {x.size(0)});
  check_targets(target, classes, [](const Index&) { return boolean(false); });
  const Tensor weight = class_weights(call, classes, x.dtype());
  const Expr margin = cast(call.scalar("margin"), x.dtype());
  const Expr exponent = cast(call.scalar("p"), x.dtype());
  const Tensor totals =
      call.builder().reduce(Reducer::sum, {x.size(0)}, {classes}, [&](const Index& i, const Index& r) {
        const Expr own = trusted(target.at(i), classes);
        const Expr excess = margin - x.at({i[0], own}) + x.at({i[0], r[0]});
        return choose(r[0] != own && excess > 0, power(excess, exponent) * weight.at({own}), 0);
      });
  return reduce_rows(call, totals, classes, call.tensor("target").rank() == 0);
}

// A row of targets lists its classes, up to the first negative entry.
Tensors multilabel_margin_loss(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = score_rows(call);
  const Expr classes = x.size(1);
  const Tensor target = reshape(class_targets(call), x.shape());
  check_targets(target, classes, [&](const Index& i) { return target.at(i) == -1; });
  const Tensor is_listed = elementwise(scan(Reducer::min, target), [](Expr least) { return least >= 0; });
  const Tensor is_target =
      builder.scatter(full(builder, x.shape(), boolean(false)), x.shape(), {}, [&](const Index& i) {
        return Write{{i[0], trusted(target.at(i), classes)}, boolean(true), is_listed.at(i)};
      });
  const Tensor counts = reduce(Reducer::sum, cast(is_listed, DType::i64), {1}, KeepDim::no);
  const auto pairs = [&](const Index& i) { return Shape{trusted(counts.at(i), classes + 1), classes}; };
  const Tensor totals =
      builder.reduce_ragged(Reducer::sum, {x.size(0)}, pairs, [&](const Index& i, const Index& r) {
        const Expr excess = 1 - x.at({i[0], trusted(target.at({i[0], r[0]}), classes)}) + x.at({i[0], r[1]});
        return choose(!is_target.at({i[0], r[1]}) && excess > 0, excess, 0);
      });
  const Tensor given = call.tensor("self");
  return {reduce_rows(call, totals, classes, given.rank() < 2),
          reshape(cast(is_target, given.dtype()), call.tensor("target").shape())};
}

// Connectionist temporal classification.

Tensor lengths_of(const Call& call, std::string_view name, Expr batch, Expr limit) {
  Tensors parts;
  for (const Tensor part : call.tensors(name))
    parts.push_back(reshape(cast(part, DType::i64), {part.numel()}));
  if (parts.empty()) throw UserError("{} is empty", name);
  const Tensor lengths = concatenate(parts, 0);
  require_shape(lengths, {batch}, name);
  call.builder().check(
      {batch}, [&](const Index& i) { return is_class(lengths.at(i), limit + 1); },
      [&](const Index& i) { return lengths.at(i); },
      {fmt::format("{} holds {{}}, which is not from 0 to {{}}", name), {limit}});
  return lengths;
}

// [batch, states]: each sample's targets with a blank around each, and more blanks after its length.
Tensor states_of(Tensor targets, Tensor lengths, int64_t blank) {
  Builder& builder = targets.builder();
  const Tensor starts = scan(Reducer::sum, lengths) - lengths;
  const Tensor longest = elementwise(reduce(Reducer::max, lengths, {0}, KeepDim::no), relu);
  const Expr most = targets.rank() == 2 ? targets.size(1)
                                        : min(builder.item(longest, "labels", {.low = 0}), targets.size(0));
  if (targets.rank() == 1) {
    const Tensor total = sum_all(lengths);
    builder.check({}, [&](const Index&) { return total.at({}) == cast(targets.size(0), DType::i64); }, {},
                  {"target_lengths must add up to {}", {targets.size(0)}});
  }
  return builder.map({lengths.size(0), (2 * most) + 1}, [&](const Index& i) {
    const Expr position = i[1] / 2;
    const Expr flat = trusted(starts.at({i[0]}) + cast(position, DType::i64), targets.size(0));
    const Expr is_label = i[1] % 2 == 1 && cast(position, DType::i64) < lengths.at({i[0]});
    return when(is_label, targets.at(targets.rank() == 2 ? Index{i[0], position} : Index{flat}),
                integer(blank, DType::i64));
  });
}

// The log-probability of being in each state after a sample's last frame.
Tensor forward_probabilities(Tensor frames, Tensor frame_counts, Tensor states) {
  Builder& builder = frames.builder();
  const Expr impossible = lowest_value(frames.dtype());
  const Tensor start =
      builder.map(states.shape(), [&](const Index& i) { return choose(i[1] == 0, 0, impossible); });
  const auto advance = [&](Expr time, const Tensors& before) {
    return Tensors{builder.map(states.shape(), [&](const Index& i) {
      const auto back = [&](int by) { return Index{i[0], relu(i[1] - by)}; };
      const Expr may_skip = i[1] > 1 && states.at(i) != states.at(back(2));
      const Expr arriving = log_add_exp(choose(i[1] > 0, before[0].at(back(1)), impossible),
                                        choose(may_skip, before[0].at(back(2)), impossible));
      const Expr emitted = frames.at({time, i[0], trusted(states.at(i), frames.size(2))});
      return choose(cast(time, DType::i64) < frame_counts.at({i[0]}),
                    log_add_exp(before[0].at(i), arriving) + emitted, before[0].at(i));
    })};
  };
  return repeat_steps(frames.size(0), {start}, advance)[0];
}

Value ctc_loss(const Call& call) {
  const Tensor given = float_tensor(call, "log_probs");
  expect_rank(given, 2, 3, "log_probs");
  const Tensor frames = widen(given.rank() == 3 ? given : unsqueeze(given, 1));
  const Expr batch = frames.size(1);
  const Tensor targets = class_targets(call, "targets");
  expect_rank(targets, 1, 2, "targets");
  if (targets.rank() == 2) call.builder().require_equal(targets.size(0), batch, "the batch sizes");
  const Tensor lengths = lengths_of(call, "target_lengths", batch, targets.size(-1));
  const Tensor states = states_of(targets, lengths, call.integer("blank"));
  check_targets(states, frames.size(2), [](const Index&) { return boolean(false); });
  const Tensor last =
      forward_probabilities(frames, lengths_of(call, "input_lengths", batch, frames.size(0)), states);
  const bool zeroes_infinity = call.flag("zero_infinity");
  const bool is_per_label = loss_reduction_of(call) == LossReduction::mean;
  const Tensor losses = call.builder().map({batch}, [&](const Index& i) {
    const Expr end = trusted(2 * lengths.at(i), states.size(1));
    const Expr on_label = choose(end > 0, last.at({i[0], relu(end - 1)}), -infinity);
    Expr loss = -log_add_exp(last.at({i[0], end}), on_label);
    if (zeroes_infinity) loss = choose(loss == infinity, 0, loss);
    return is_per_label ? loss / cast(max(lengths.at(i), 1), loss.dtype()) : loss;
  });
  return reduce_loss(call, given.rank() == 3 ? losses : reshape(losses, {}), given.dtype());
}

void add_cross_entropies(Registry& registry) {
  const std::string classed =
      "Tensor self, Tensor target, Tensor? weight=None, int reduction=Mean, SymInt ignore_index=-100";
  add_alike(registry, {"nll_loss", "nll_loss2d", "nll_loss_nd"}, classed,
            [](const Call& call) { return negative_log_likelihood(call)[0]; });
  add_alike(registry, {"nll_loss_forward", "nll_loss2d_forward"}, classed, negative_log_likelihood);
  add_alike(registry, {"cross_entropy_loss"}, classed + ", float label_smoothing=0.0", [](const Call& call) {
    return cross_entropy(call, float_tensor(call, "self"), loss_reduction_of(call));
  });
  const std::string projected =
      "Tensor input, Tensor linear_weight, Tensor target, Tensor? linear_bias, Tensor? weight, ";
  const std::string chunking = "SymInt batch_chunk_size, str acc_policy, ScalarType acc_dtype";
  add_alike(registry, {"torch_nn::_linear_cross_entropy_batch_chunked_no_reduction"},
            projected + "SymInt ignore_index, " + chunking, linear_cross_entropy);
  // The other results are gradients, kept for a backward pass.
  add_alike(registry, {"torch_nn::_linear_cross_entropy_batch_chunked"},
            projected + "str reduction, SymInt ignore_index, float label_smoothing, " + chunking +
                ", bool allow_retain_graph, bool compute_input_grad, bool compute_linear_weight_grad, "
                "bool compute_linear_bias_grad",
            [](const Call& call) { return Values{linear_cross_entropy(call), {}, {}, {}}; });
}

}  // namespace

void add_class_losses(Registry& registry) {
  add_cross_entropies(registry);
  registry.add(
      "multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? weight=None, "
      "int reduction=Mean) -> Tensor",
      multi_margin_loss);
  registry.add("multilabel_margin_loss(Tensor self, Tensor target, int reduction=Mean) -> Tensor",
               [](const Call& call) { return multilabel_margin_loss(call)[0]; });
  registry.add(
      "multilabel_margin_loss_forward(Tensor self, Tensor target, int reduction) -> (Tensor, Tensor)",
      multilabel_margin_loss);
  add_alike(registry, {"ctc_loss.IntList", "ctc_loss.Tensor"},
            "Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, int blank=0, "
            "int reduction=Mean, bool zero_infinity=False",
            ctc_loss);
}

}  // namespace ingot::aten
