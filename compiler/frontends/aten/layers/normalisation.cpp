// Layer, RMS, group, instance and batch normalisation.
#include "compiler/ops/layers/normalisation.h"

#include <cfloat>

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

Affine affine_of(const Call& call) { return {call.optional_tensor("weight"), call.optional_tensor("bias")}; }

// Saved statistics have the parameters' type, which may be wider than the input's.
Tensors with_statistics(const Call& call, const Normalised& all) {
  DType type = all.result.dtype();
  for (const std::string_view name : {"running_mean", "bias", "weight"}) {
    if (call.has(name)) type = call.tensor(name).dtype();
  }
  return {all.result, cast(all.mean, type), cast(all.inverse_deviation, type)};
}

// Over trailing axes.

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

Normalised layer_norm_of(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  return layer_norm(x, first_normalised_axis(call, x), affine_of(call), call.scalar("eps"));
}

Tensors rms_norm_of(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  const Expr epsilon = call.has("eps")
                           ? call.scalar("eps")
                           : real(x.dtype() == DType::f64 ? DBL_EPSILON : FLT_EPSILON, DType::f64);
  const Normalised all = rms_norm(x, first_normalised_axis(call, x), call.optional_tensor("weight"), epsilon);
  return {all.result, all.inverse_deviation};
}

// With parameters for each channel.

Tensor channelled_input(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  expect_rank(x, 2, any_rank, "input");
  return x;
}

Normalised group_norm_of(const Call& call, std::string_view groups) {
  return group_norm(channelled_input(call), call.integer(groups), affine_of(call), call.scalar("eps"));
}

Normalised normalise_by_running_statistics(const Call& call) {
  const Tensor x = channelled_input(call);
  const Tensor result = batch_norm(x, call.tensor("running_mean"), call.tensor("running_var"),
                                   affine_of(call), call.scalar("eps"));
  const Tensor nothing = zeros(call.builder(), {0}, compute_type(x.dtype()));
  return {result, nothing, nothing};
}

// Moves a running statistic toward `observed`, whose last axis is the channels.
void update_running(const Call& call, std::string_view name, Tensor observed) {
  const std::optional<Tensor> running = call.optional_tensor(name);
  if (!running) return;
  require_shape(*running, {observed.size(-1)}, name);
  const Values operands{*running, mean(observed, {axis_range(0, observed.rank() - 1)}), call["momentum"]};
  const Expr is_empty = call.tensor("input").numel() == 0;
  const Tensor moved = pointwise(call.builder(), operands, observed.dtype(), [&](const Exprs& v) {
    return choose(is_empty, v[0], (v[2] * v[1]) + ((1 - v[2]) * v[0]));
  });
  call.write(name, cast(moved, running->dtype()));
}

Normalised normalise_by_own_statistics(const Call& call, Per unit) {
  const Tensor x = channelled_input(call);
  const ChannelStatistics own = channel_statistics(x, unit, call.scalar("eps"));
  update_running(call, "running_mean", own.mean);
  update_running(call, "running_var", elementwise(own.squared_deviations, [&](Expr total) {
                   return total / cast(own.count - 1, total.dtype());
                 }));
  return normalise_channels(x, own, affine_of(call));
}

Normalised batch_norm_of(const Call& call) {
  return call.flag("training") ? normalise_by_own_statistics(call, Per::channel)
                               : normalise_by_running_statistics(call);
}

Tensors native_batch_norm(const Call& call) { return with_statistics(call, batch_norm_of(call)); }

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
    return call.tensor("input").numel().is(0) ? call.tensor("input") : batch_norm_of(call).result;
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
  add_alike(registry, {"rms_norm"}, rms, [](const Call& call) { return rms_norm_of(call)[0]; });
  add_alike(registry, {"_fused_rms_norm"}, rms, rms_norm_of);
  registry.add(
      "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float eps=1e-05, "
      "bool cudnn_enabled=True) -> Tensor",
      [](const Call& call) { return group_norm_of(call, "num_groups").result; });
  registry.add(
      "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, SymInt N, SymInt C, SymInt HxW, "
      "int group, float eps) -> (Tensor, Tensor, Tensor)",
      [](const Call& call) { return with_statistics(call, group_norm_of(call, "group")); });
  add_batch_norms(registry);
}

}  // namespace ingot::aten
