// Norms, softmax and the losses built on it.
#include "compiler/ops/layers/normalisation.h"

#include "compiler/frontends/onnx/operators/axes.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/reductions/reductions.h"

namespace ingot::onnx {
namespace {

Expr epsilon_of(const Call& call, double otherwise = 1e-5F) {
  return real(call.number("epsilon", otherwise), DType::f64);
}

// Statistics are never narrower than float32.
DType stash_type_of(const Call& call) { return call.dtype("stash_type", DType::f32); }

enum class Centre : uint8_t { mean, zero };

// The parameters broadcast to all of `x`.
Normalised normalised(Tensor x, int axis, Centre centre, Affine affine, Expr epsilon) {
  const Shape inner = last_of(x.shape(), x.rank() - axis);
  const auto is_inner = [&](const std::optional<Tensor>& each) {
    return !each || each->rank() <= x.rank() - axis;
  };
  if (!is_inner(affine.weight) || !is_inner(affine.bias)) {
    Normalised plain = normalised(widen(x), axis, centre, {}, epsilon);
    const auto whole = [&](Tensor parameter) {
      return broadcast_to(cast(parameter, plain.result.dtype()), x.shape());
    };
    if (affine.weight) plain.result = plain.result * whole(*affine.weight);
    if (affine.bias) plain.result = plain.result + whole(*affine.bias);
    plain.result = cast(plain.result, x.dtype());
    return plain;
  }
  if (affine.weight) affine.weight = broadcast_to(*affine.weight, inner);
  if (affine.bias) affine.bias = broadcast_to(*affine.bias, inner);
  return centre == Centre::mean ? layer_norm(x, axis, affine, epsilon)
                                : rms_norm(x, axis, affine.weight, epsilon);
}

Tensors layer(const Call& call) {
  const Tensor x = call.floats(0);
  const DType stash = stash_type_of(call);
  const Normalised found = normalised(x, call.axis(x.rank(), -1), Centre::mean,
                                      {call.floats(1), call.optional(2)}, epsilon_of(call));
  return {found.result, cast(found.mean, stash), cast(found.inverse_deviation, stash)};
}

Tensors root_mean_square(const Call& call) {
  const Tensor x = call.floats(0), weight = call.floats(1);
  const Normalised found = normalised(x.dtype() == weight.dtype() ? x : widen(x), call.axis(x.rank(), -1),
                                      Centre::zero, {weight}, epsilon_of(call));
  return {cast(found.result, weight.dtype()), cast(found.inverse_deviation, stash_type_of(call))};
}

Values with_skip(const Call& call, Centre centre) {
  const Tensor x = call.floats(0, 1);
  const auto addend = [&](size_t position) {
    return broadcast_to(cast(call.floats(position), compute_type(x.dtype())), x.shape());
  };
  const size_t bias = centre == Centre::mean ? 4 : 3;
  const Tensor total = call.has(bias) ? widen(x) + addend(1) + addend(bias) : widen(x) + addend(1);
  const Affine affine{call.floats(2), centre == Centre::mean ? call.optional(3) : std::nullopt};
  const Normalised found = normalised(total, x.rank() - 1, centre, affine, epsilon_of(call, 1e-12F));
  return {{cast(found.result, x.dtype())},
          centre == Centre::mean ? Value{found.mean} : Value(),
          {found.inverse_deviation},
          {cast(total, x.dtype())}};
}

Tensors batch(const Call& call) {
  const Tensor x = call.floats(0, 2), mean = call.floats(3), variance = call.floats(4);
  const Affine affine{call.floats(1), call.floats(2)};
  const double momentum = call.number("momentum", 0.9F);
  expect(call.flag("spatial", true), "statistics for each position are not supported");
  if (!call.flag("training_mode")) return {batch_norm(x, mean, variance, affine, epsilon_of(call))};
  const ChannelStatistics found = channel_statistics(x, Per::channel, epsilon_of(call));
  const auto updated = [&](Tensor before, Tensor total, Expr count) {
    return elementwise(before, total, [&](Expr old, Expr own) {
      return cast(cast(old, own.dtype()) * momentum + own / cast(count, own.dtype()) * (1 - momentum),
                  old.dtype());
    });
  };
  return {normalise_channels(x, found, affine).result, updated(mean, found.mean, 1),
          updated(variance, found.squared_deviations, found.count)};
}

Tensor instance(const Call& call) {
  const Tensor x = call.floats(0, 2);
  return normalise_channels(x, channel_statistics(x, Per::instance, epsilon_of(call)),
                            {call.floats(1), call.floats(2)})
      .result;
}

// Before opset 21, each group had one scale and bias.
Tensor group(const Call& call) {
  const Tensor x = call.floats(0, 2);
  const int64_t groups = call.count("num_groups");
  const auto parameter = [&](size_t position) {
    const Tensor given = call.floats(position, 1, 1);
    if (call.opset() >= 21 || same(given.size(0), x.size(1))) return given;
    require_shape(given, {groups}, "a parameter");
    return reshape(broadcast_to(unsqueeze(given, 1), {groups, x.size(1) / groups}), {x.size(1)});
  };
  stash_type_of(call);
  return group_norm(x, groups, {parameter(1), parameter(2)}, epsilon_of(call)).result;
}

Tensor by_norm(const Call& call) {
  const Tensor x = call.floats(0);
  const Tensor norms = vector_norm(widen(x), static_cast<double>(call.count("p", 2)),
                                   {{call.axis(x.rank(), -1)}, KeepDim::yes});
  return elementwise(x, norms, [&](Expr value, Expr norm) {
    return cast(choose(norm == 0, 0, widen(value) / norm), x.dtype());
  });
}

Tensor standardised(const Call& call) {
  const Tensor x = call.floats(0);
  const Axes axes =
      AxisList(call.builder(), call.sizes(1, "axes").value_or(Exprs{0, 2, 3}), x.rank()).fixed();
  const Tensors found =
      spread_and_mean(widen(x), {axes, KeepDim::yes}, real(0, DType::f64), Spread::deviation);
  const double epsilon = call.number("epsilon", 1e-9F);
  return elementwise({x, found[1], found[0]}, [&](const Exprs& v) {
    return cast((widen(v[0]) - v[1]) / (v[2] + epsilon), x.dtype());
  });
}

Tensor local_response(const Call& call) {
  const Tensor x = call.floats(0, 2);
  const int64_t size = call.count("size");
  const Tensor squares =
      call.builder().reduce(Reducer::sum, x.shape(), {size}, [&](const Index& i, const Index& tap) {
        const Expr channel = i[1] + tap[0] - (size - 1) / 2, term = square(widen(x.at(with(i, 1, channel))));
        return when(channel >= 0 && channel < x.size(1), term, real(0, term.dtype()));
      });
  return elementwise(x, squares, [&](Expr value, Expr total) {
    const Expr base =
        call.number("bias", 1) + total * (call.number("alpha", 1e-4F) / static_cast<double>(size));
    return cast(widen(value) / pow(base, call.number("beta", 0.75)), x.dtype());
  });
}

// Before opset 13, all axes from `axis` on count as one.
Tensor over_classes(const Call& call, const std::function<Tensor(Tensor, int)>& function) {
  const Tensor x = call.floats(0);
  const int axis = call.axis(x.rank(), call.opset() < 13 ? 1 : -1);
  if (call.opset() >= 13 || axis == x.rank() - 1) return cast(function(x, axis), x.dtype());
  const Tensor rows =
      reshape(x, joined(first_of(x.shape(), axis), {product(last_of(x.shape(), x.rank() - axis))}));
  return reshape(cast(function(rows, axis), x.dtype()), x.shape());
}

// ONNX asks that a logarithm near 0 keep its digits.
Tensor accurate_log_softmax(Tensor x, int axis) {
  const Reduction over{{axis}, KeepDim::yes};
  const Tensor shifted = widen(x) - reduce(Reducer::max, widen(x), over.axes, over.keep);
  return shifted - unshifted_log_sum_exp(shifted, over);
}

Tensor hardmax(Tensor x, int axis) {
  const Tensor best = arg_reduce(Reducer::max, x, {axis}, KeepDim::yes);
  return x.builder().map(x.shape(), [&](const Index& i) { return best.at(i) == cast(i[axis], DType::i64); });
}

Tensor likelihood_loss(const Call& call, Tensor logarithms) {
  Builder& builder = call.builder();
  expect_indices(call.tensor(1));
  const Tensor given = cast(call.tensor(1), DType::i64);
  require_shape(given, without(logarithms.shape(), 1), "the labels");
  const DType type = logarithms.dtype();
  const Expr classes = logarithms.size(1);
  const Attribute* ignored = call.find("ignore_index");
  const auto counts = [&](Expr label) {
    return ignored == nullptr || ignored->integers.empty() ? boolean(true) : label != ignored->integers[0];
  };
  const Tensor labels = elementwise(given, [&](Expr label) { return choose(counts(label), label, 0); });
  check_indices(labels, classes, Negative::refused);
  const Tensor by_class = call.has(2) ? cast(call.floats(2), type) : full(builder, {classes}, real(1, type));
  require_shape(by_class, {classes}, "the weights");
  const Tensor weights = elementwise(given, take_at(by_class, 0, labels), [&](Expr label, Expr weight) {
    return choose(counts(label), weight, 0);
  });
  const Tensor losses = builder.map(given.shape(), [&](const Index& i) {
    const Expr logarithm = logarithms.at(inserted(i, 1, trusted(labels.at(i), classes)));
    return choose(counts(given.at(i)), -logarithm * weights.at(i), 0);
  });
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  return cast(reduction == "none"  ? losses
              : reduction == "sum" ? sum_all(losses)
                                   : sum_all(losses) / sum_all(weights),
              call.tensor(0).dtype());
}

}  // namespace

void add_normalisation(Registry& registry) {
  registry.add("LayerNormalization", layer);
  for (const char* name : {"RMSNormalization", "SimplifiedLayerNormalization"})
    registry.add(name, root_mean_square);
  registry.add("com.microsoft.SkipLayerNormalization",
               [](const Call& call) { return with_skip(call, Centre::mean); });
  registry.add("com.microsoft.SkipSimplifiedLayerNormalization",
               [](const Call& call) { return with_skip(call, Centre::zero); });
  registry.add("BatchNormalization", batch);
  registry.add("InstanceNormalization", instance);
  registry.add("GroupNormalization", group);
  registry.add("LpNormalization", by_norm);
  registry.add("MeanVarianceNormalization", standardised);
  registry.add("LRN", local_response);
  registry.add("Softmax", [](const Call& call) {
    return over_classes(call, [](Tensor x, int axis) { return softmax(x, axis); });
  });
  registry.add("LogSoftmax", [](const Call& call) { return over_classes(call, accurate_log_softmax); });
  registry.add("Hardmax", [](const Call& call) { return over_classes(call, hardmax); });
  registry.add("NegativeLogLikelihoodLoss",
               [](const Call& call) { return likelihood_loss(call, widen(call.floats(0, 2))); });
  registry.add("SoftmaxCrossEntropyLoss", [](const Call& call) {
    const Tensor logarithms = accurate_log_softmax(call.floats(0, 2), 1);
    return Tensors{likelihood_loss(call, logarithms), cast(logarithms, call.tensor(0).dtype())};
  });
}

}  // namespace ingot::onnx
