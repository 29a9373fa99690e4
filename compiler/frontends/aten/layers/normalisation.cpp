// Layer, RMS, group, instance and batch normalisation.
#include <cfloat>

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

using Optional = std::optional<Tensor>;

// What the `native_` forms return.
struct Normalised {
  Tensor result;
  Tensor mean;
  Tensor inverse_deviation;
};

Tensor inverse_deviation(Tensor squared_deviations, Expr count, Expr epsilon) {
  return elementwise(squared_deviations, [&](Expr total) {
    return 1 / sqrt((total / cast(count, total.dtype())) + cast(epsilon, total.dtype()));
  });
}

// value * weight + bias, where either may be absent.
Expr affine(Expr value, Optional weight, Optional bias, const Index& index) {
  const auto element = [&](Tensor parameter) { return cast(parameter.at(index), value.dtype()); };
  if (weight && bias) return fma(value, element(*weight), element(*bias));
  if (weight) return value * element(*weight);
  return bias ? value + element(*bias) : value;
}

Optional parameter(const Call& call, std::string_view name, const Shape& shape) {
  const Optional given = call.optional_tensor(name);
  if (given) require_shape(*given, shape, name);
  return given;
}

// Saved statistics have the parameters' type, which may be wider than the input's.
Tensors with_statistics(const Call& call, const Normalised& all) {
  DType type = all.result.dtype();
  for (const std::string_view name : {"running_mean", "bias", "weight"}) {
    if (call.has(name)) type = call.tensor(name).dtype();
  }
  return {all.result, cast(all.mean, type), cast(all.inverse_deviation, type)};
}

// Over trailing axes.

Index from_axis(const Index& index, int first) { return {index.begin() + first, index.end()}; }

int first_normalised_axis(const Call& call, Tensor x) {
  const Shape shape = call.sizes("normalized_shape");
  const int first = x.rank() - static_cast<int>(shape.size());
  if (shape.empty() || first < 0)
    throw UserError("normalized_shape does not fit an input of rank {}", x.rank());
  for (int axis = first; axis < x.rank(); ++axis) {
    call.builder().require_equal(x.size(axis), shape[axis - first], "the input's size and normalized_shape");
  }
  return first;
}

Normalised normalise_layer(Tensor x, int first, Optional weight, Optional bias, Expr epsilon) {
  const Axes axes = axis_range(first, x.rank());
  const Moments found = moments(x, axes, KeepDim::yes);
  const Tensor scale = inverse_deviation(found.squared_deviations, reduced_count(x, axes), epsilon);
  const Tensor result = x.builder().map(x.shape(), [&](const Index& i) {
    const Expr standard = (widen(x.at(i)) - found.mean.at(i)) * scale.at(i);
    return cast(affine(standard, weight, bias, from_axis(i, first)), x.dtype());
  });
  return {result, found.mean, scale};
}

Normalised layer_norm_of(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  const int first = first_normalised_axis(call, x);
  const Shape shape = from_axis(x.shape(), first);
  return normalise_layer(x, first, parameter(call, "weight", shape), parameter(call, "bias", shape),
                         call.scalar("eps"));
}

Tensors rms_norm(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  const int first = first_normalised_axis(call, x);
  const Optional weight = parameter(call, "weight", from_axis(x.shape(), first));
  const Expr epsilon = call.has("eps")
                           ? call.scalar("eps")
                           : real(x.dtype() == DType::f64 ? DBL_EPSILON : FLT_EPSILON, DType::f64);
  const Axes axes = axis_range(first, x.rank());
  const Tensor squares = sum(elementwise(x, [](Expr v) { return square(widen(v)); }), {axes, KeepDim::yes});
  const Tensor scale = inverse_deviation(squares, reduced_count(x, axes), epsilon);
  const Tensor result = call.builder().map(x.shape(), [&](const Index& i) {
    return cast(affine(widen(x.at(i)) * scale.at(i), weight, {}, from_axis(i, first)), x.dtype());
  });
  return {result, scale};
}

// With parameters for each channel.

Tensor channelled_input(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  expect_rank(x, 2, any_rank, "input");
  return x;
}

// `statistic` gives the subscripts of an element's mean and scale.
Tensor normalise_channels(const Call& call, Tensor x, Tensor mean, Tensor scale,
                          const std::function<Index(const Index&)>& statistic) {
  const Optional weight = parameter(call, "weight", {x.size(1)});
  const Optional bias = parameter(call, "bias", {x.size(1)});
  return call.builder().map(x.shape(), [&](const Index& i) {
    const Expr standard = (widen(x.at(i)) - mean.at(statistic(i))) * scale.at(statistic(i));
    return cast(affine(standard, weight, bias, {i[1]}), x.dtype());
  });
}

Normalised normalise_groups(const Call& call, int64_t groups) {
  const Tensor x = channelled_input(call);
  if (groups < 1) throw UserError("there are {} groups", groups);
  call.builder().require(x.size(1) % groups == 0, {"{} channels cannot form {} groups", {x.size(1), groups}});
  const Expr members = x.size(1) / groups;
  // Space keeps its axes, so that any layout can be read in order.
  const Tensor grouped = view(x, inserted(with(x.shape(), 1, members), 1, groups), [&](const Index& i) {
    return with(without(i, 1), 1, (i[1] * members) + i[2]);
  });
  const Axes axes = axis_range(2, grouped.rank());
  const Moments found = moments(grouped, axes, KeepDim::no);
  const Tensor scale =
      inverse_deviation(found.squared_deviations, reduced_count(grouped, axes), call.scalar("eps"));
  const auto group_of = [&](const Index& i) { return Index{i[0], i[1] / max(members, 1)}; };
  if (x.rank() == 2 || likely_contiguous_axis(x) != 1) {
    return {normalise_channels(call, x, found.mean, scale, group_of), found.mean, scale};
  }
  // Vectors run along the channels, so each channel gets its own copy of its group's statistics.
  const auto by_channel = [&](Tensor statistic) {
    return stored(view(statistic, {x.size(0), x.size(1)}, group_of));
  };
  const auto channel_of = [](const Index& i) { return Index{i[0], i[1]}; };
  return {normalise_channels(call, x, by_channel(found.mean), by_channel(scale), channel_of), found.mean,
          scale};
}

// The scale and shift depend only on weights, so they are worked out at compile time.
Normalised normalise_by_running_statistics(const Call& call) {
  const Tensor x = channelled_input(call);
  const Shape channels{x.size(1)};
  const DType type = compute_type(x.dtype());
  const Tensor mean = cast(call.tensor("running_mean"), type);
  const Tensor variance = cast(call.tensor("running_var"), type);
  require_shape(mean, channels, "running_mean");
  require_shape(variance, channels, "running_var");
  const Tensor inverse = inverse_deviation(variance, 1, call.scalar("eps"));
  const Optional weight = parameter(call, "weight", channels);
  const Optional bias = parameter(call, "bias", channels);
  const Tensor scale = weight ? inverse * cast(*weight, type) : inverse;
  const Tensor shift =
      call.builder().map(channels, [&](const Index& i) { return affine(-mean.at(i), scale, bias, i); });
  const Tensor result = call.builder().map(x.shape(), [&](const Index& i) {
    return cast(affine(widen(x.at(i)), scale, shift, {i[1]}), x.dtype());
  });
  const Tensor nothing = full(call.builder(), {0}, real(0, type));
  return {result, nothing, nothing};
}

// Moves a running statistic toward `observed`, whose last axis is the channels.
void update_running(const Call& call, std::string_view name, Tensor observed) {
  const Optional running = parameter(call, name, {observed.size(-1)});
  if (!running) return;
  const Values operands{*running, mean(observed, {axis_range(0, observed.rank() - 1)}), call["momentum"]};
  const Expr is_empty = call.tensor("input").numel() == 0;
  const Tensor moved = pointwise(call.builder(), operands, observed.dtype(), [&](const Exprs& v) {
    return choose(is_empty, v[0], (v[2] * v[1]) + ((1 - v[2]) * v[0]));
  });
  call.write(name, cast(moved, running->dtype()));
}

enum class Per : uint8_t { channel, instance };

Normalised normalise_by_own_statistics(const Call& call, Per unit) {
  const Tensor x = channelled_input(call);
  Axes axes = axis_range(2, x.rank());
  if (unit == Per::channel) axes.insert(axes.begin(), 0);
  const Expr count = reduced_count(x, axes);
  const Moments found = moments(x, axes, KeepDim::no);
  const Tensor scale = inverse_deviation(found.squared_deviations, count, call.scalar("eps"));
  update_running(call, "running_mean", found.mean);
  update_running(call, "running_var", elementwise(found.squared_deviations, [&](Expr total) {
                   return total / cast(count - 1, total.dtype());
                 }));
  const auto statistic = [&](const Index& i) {
    return unit == Per::channel ? Index{i[1]} : Index{i[0], i[1]};
  };
  return {normalise_channels(call, x, found.mean, scale, statistic), found.mean, scale};
}

Normalised batch_norm(const Call& call) {
  return call.flag("training") ? normalise_by_own_statistics(call, Per::channel)
                               : normalise_by_running_statistics(call);
}

Tensors native_batch_norm(const Call& call) { return with_statistics(call, batch_norm(call)); }

Tensors batch_norm_with_reserve(const Call& call) {
  Tensors results = native_batch_norm(call);
  results.push_back(full(call.builder(), {0}, integer(0, DType::u8)));
  return results;
}

// Returns the running statistics after the other results, and leaves the arguments alone.
Function functional(Tensors (*function)(const Call&)) {
  return [=](const Call& call) {
    const Call trial = call;  // NOLINT(performance-unnecessary-copy-initialization): it takes the writes.
    Tensors results = function(trial);
    for (const std::string_view name : {"running_mean", "running_var"}) {
      const auto written = trial.writes().find(name);
      results.push_back(written != trial.writes().end() ? written->second : call.tensor(name));
    }
    return results;
  };
}

void add_batch_norms(Registry& registry) {
  const std::string tensors =
      "Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? running_var";
  const std::string either = tensors + ", bool training, float momentum, float eps";
  const std::string evaluating = tensors + ", float momentum, float eps";
  const std::string training = evaluating + ", bool training=True";
  add_alike(registry, {"batch_norm"}, either + ", bool cudnn_enabled", [](const Call& call) {
    return call.tensor("input").numel().is(0) ? call.tensor("input") : batch_norm(call).result;
  });
  add_alike(registry, {"native_batch_norm", "_native_batch_norm_legit"}, either, native_batch_norm);
  add_alike(registry, {"_native_batch_norm_legit_functional"}, either, functional(native_batch_norm));
  add_alike(registry, {"_native_batch_norm_legit_no_training"}, evaluating, native_batch_norm);
  add_alike(registry, {"_native_batch_norm_legit.no_stats"},
            "Tensor input, Tensor? weight, Tensor? bias, bool training, float momentum, float eps",
            [](const Call& call) {
              return with_statistics(call, normalise_by_own_statistics(call, Per::channel));
            });
  add_alike(registry, {"_batch_norm_no_update"}, evaluating, batch_norm_with_reserve);
  add_alike(registry, {"_batch_norm_with_update"}, training, batch_norm_with_reserve);
  add_alike(registry, {"_batch_norm_with_update_functional"}, training, functional(batch_norm_with_reserve));
  add_alike(registry, {"instance_norm"},
            tensors + ", bool use_input_stats, float momentum, float eps, bool cudnn_enabled",
            [](const Call& call) {
              return call.flag("use_input_stats") ? normalise_by_own_statistics(call, Per::instance).result
                                                  : normalise_by_running_statistics(call).result;
            });
}

}  // namespace

Tensor layer_norm(Tensor x, Tensor weight, Tensor bias, Expr epsilon) {
  require_shape(weight, {x.size(-1)}, "a norm's weight");
  require_shape(bias, {x.size(-1)}, "a norm's bias");
  return normalise_layer(x, x.rank() - 1, weight, bias, epsilon).result;
}

void add_normalisations(Registry& registry) {
  registry.add(
      "layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
      "float eps=1e-05, bool cudnn_enable=True) -> Tensor",
      [](const Call& call) { return layer_norm_of(call).result; });
  registry.add(
      "native_layer_norm(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, float eps) "
      "-> (Tensor, Tensor, Tensor)",
      [](const Call& call) { return with_statistics(call, layer_norm_of(call)); });
  const std::string_view rms =
      "Tensor input, SymInt[] normalized_shape, Tensor? weight=None, float? eps=None";
  add_alike(registry, {"rms_norm"}, rms, [](const Call& call) { return rms_norm(call)[0]; });
  add_alike(registry, {"_fused_rms_norm"}, rms, rms_norm);
  registry.add(
      "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
      "bool cudnn_enabled=True) -> Tensor",
      [](const Call& call) { return normalise_groups(call, call.integer("num_groups")).result; });
  registry.add(
      "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt HxW, "
      "int group, float eps) -> (Tensor, Tensor, Tensor)",
      [](const Call& call) { return with_statistics(call, normalise_groups(call, call.integer("group"))); });
  add_batch_norms(registry);
}

}  // namespace ingot::aten
