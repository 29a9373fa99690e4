// Layer, RMS, group, instance and batch normalisation, and the logarithm of softmax.
#include "compiler/ops/layers/normalisation.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

Tensor inverse_deviation(Tensor squared_deviations, Expr count, Expr epsilon) {
  return elementwise(squared_deviations, [&](Expr total) {
    return 1 / sqrt((total / cast(count, total.dtype())) + cast(epsilon, total.dtype()));
  });
}

Index from_axis(const Index& index, int first) { return {index.begin() + first, index.end()}; }

void require_shapes(const Affine& affine, const Shape& shape) {
  if (affine.weight) require_shape(*affine.weight, shape, "weight");
  if (affine.bias) require_shape(*affine.bias, shape, "bias");
}

Expr transformed(Expr value, const Affine& affine, const Index& index) {
  const auto element = [&](Tensor parameter) { return cast(parameter.at(index), value.dtype()); };
  if (affine.weight && affine.bias) return fma(value, element(*affine.weight), element(*affine.bias));
  if (affine.weight) return value * element(*affine.weight);
  return affine.bias ? value + element(*affine.bias) : value;
}

// `statistic` gives the subscripts of an element's mean and scale.
Tensor by_statistics(Tensor x, const Affine& affine, Tensor mean, Tensor scale,
                     const std::function<Index(const Index&)>& statistic) {
  require_shapes(affine, {x.size(1)});
  return x.builder().map(x.shape(), [&](const Index& i) {
    const Expr standard = (widen(x.at(i)) - mean.at(statistic(i))) * scale.at(statistic(i));
    return cast(transformed(standard, affine, {i[1]}), x.dtype());
  });
}

}  // namespace

Normalised layer_norm(Tensor x, int first, const Affine& affine, Expr epsilon) {
  require_shapes(affine, from_axis(x.shape(), first));
  const Axes axes = axis_range(first, x.rank());
  const Moments found = moments(x, axes, KeepDim::yes);
  const Tensor scale = inverse_deviation(found.squared_deviations, reduced_count(x, axes), epsilon);
  const Tensor result = x.builder().map(x.shape(), [&](const Index& i) {
    const Expr standard = (widen(x.at(i)) - found.mean.at(i)) * scale.at(i);
    return cast(transformed(standard, affine, from_axis(i, first)), x.dtype());
  });
  return {result, found.mean, scale};
}

Normalised rms_norm(Tensor x, int first, std::optional<Tensor> weight, Expr epsilon) {
  require_shapes({weight}, from_axis(x.shape(), first));
  const Axes axes = axis_range(first, x.rank());
  const Tensor squares = sum(elementwise(x, [](Expr v) { return square(widen(v)); }), {axes, KeepDim::yes});
  const Tensor scale = inverse_deviation(squares, reduced_count(x, axes), epsilon);
  const Tensor result = x.builder().map(x.shape(), [&](const Index& i) {
    return cast(transformed(widen(x.at(i)) * scale.at(i), {weight}, from_axis(i, first)), x.dtype());
  });
  return {.result = result, .inverse_deviation = scale};
}

Normalised group_norm(Tensor x, int64_t groups, const Affine& affine, Expr epsilon) {
  if (groups < 1) throw UserError("there are {} groups", groups);
  x.builder().require(x.size(1) % groups == 0, {"{} channels cannot form {} groups", {x.size(1), groups}});
  const Expr members = x.size(1) / groups;
  // Space keeps its axes, so that any layout can be read in order.
  const Tensor grouped = view(x, inserted(with(x.shape(), 1, members), 1, groups), [&](const Index& i) {
    return with(without(i, 1), 1, (i[1] * members) + i[2]);
  });
  const Axes axes = axis_range(2, grouped.rank());
  const Moments found = moments(grouped, axes, KeepDim::no);
  const Tensor scale = inverse_deviation(found.squared_deviations, reduced_count(grouped, axes), epsilon);
  const auto group_of = [&](const Index& i) { return Index{i[0], i[1] / max(members, 1)}; };
  if (x.rank() == 2 || likely_contiguous_axis(x) != 1) {
    return {by_statistics(x, affine, found.mean, scale, group_of), found.mean, scale};
  }
  // Vectors run along the channels, so each channel gets its own copy of its group's statistics.
  const auto by_channel = [&](Tensor statistic) {
    return stored(view(statistic, {x.size(0), x.size(1)}, group_of));
  };
  const auto channel_of = [](const Index& i) { return Index{i[0], i[1]}; };
  return {by_statistics(x, affine, by_channel(found.mean), by_channel(scale), channel_of), found.mean, scale};
}

// The scale and shift depend only on weights, so they are worked out at compile time.
Tensor batch_norm(Tensor x, Tensor mean, Tensor variance, const Affine& affine, Expr epsilon) {
  const Shape channels{x.size(1)};
  const DType type = compute_type(x.dtype());
  mean = cast(mean, type);
  variance = cast(variance, type);
  require_shape(mean, channels, "running_mean");
  require_shape(variance, channels, "running_var");
  const Tensor inverse = inverse_deviation(variance, 1, epsilon);
  require_shapes(affine, channels);
  const Tensor scale = affine.weight ? inverse * cast(*affine.weight, type) : inverse;
  const Tensor shift = x.builder().map(
      channels, [&](const Index& i) { return transformed(-mean.at(i), {scale, affine.bias}, i); });
  return x.builder().map(x.shape(), [&](const Index& i) {
    return cast(transformed(widen(x.at(i)), {scale, shift}, {i[1]}), x.dtype());
  });
}

ChannelStatistics channel_statistics(Tensor x, Per unit, Expr epsilon) {
  Axes axes = axis_range(2, x.rank());
  if (unit == Per::channel) axes.insert(axes.begin(), 0);
  const Expr count = reduced_count(x, axes);
  const Moments found = moments(x, axes, KeepDim::no);
  return {count, found.mean, found.squared_deviations,
          inverse_deviation(found.squared_deviations, count, epsilon)};
}

Normalised normalise_channels(Tensor x, const ChannelStatistics& statistics, const Affine& affine) {
  const Tensor mean = statistics.mean;
  const Tensor scale = statistics.inverse_deviation;
  const auto statistic = [&](const Index& i) { return last_of(first_of(i, 2), mean.rank()); };
  return {by_statistics(x, affine, mean, scale, statistic), mean, scale};
}

Tensor log_softmax(Tensor x, int axis) {
  const Tensor wide = widen(x);
  // Subtracting the maximum keeps exp from overflowing.
  const Tensor largest = reduce(Reducer::max, wide, {axis}, KeepDim::yes);
  const Tensor exponentials = elementwise(wide, largest, [](Expr v, Expr top) { return exp(v - top); });
  const Tensor log_total =
      elementwise(sum(exponentials, {{axis}, KeepDim::yes}), [](Expr v) { return log(v); });
  return elementwise({wide, largest, log_total}, [](const Exprs& v) { return v[0] - v[1] - v[2]; });
}

}  // namespace ingot
