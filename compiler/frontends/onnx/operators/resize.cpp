// Resize, one axis at a time. Each output position has a few taps, whose places and weights are small tables.
#include <algorithm>

#include "compiler/frontends/onnx/operators/axes.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/images/cubic.h"
#include "compiler/ops/reductions/reductions.h"

namespace ingot::onnx {
namespace {

Expr exact(Expr number) { return cast(number, DType::f64); }

struct Stretch {
  Expr from, to;
  // The scale, in float64. As a fraction of sizes it puts whole positions exactly.
  Expr numerator, denominator;
  Expr start = real(0, DType::f64), end = real(1, DType::f64);  // Of the region, as shares of the axis.

  Expr scale() const { return numerator / denominator; }
  Expr unscaled(Expr position) const { return position * denominator / numerator; }
};

// Runtimes multiply in float32, which makes 7 of 10 times 0.7.
Expr scaled_size(Builder& builder, Expr size, Expr scale) {
  builder.require(scale > 0 && scale < 0x1p31, {"a scale cannot be {}", {scale}});
  if (scale.is_constant() && (scale == floor(scale)).is_true()) return size * cast(scale, DType::index);
  const Expr scaled = cast(cast(size, DType::f32) * cast(scale, DType::f32), DType::index);
  return scaled.is_constant() ? scaled : builder.bind(scaled, "a resized size", {.low = 0});
}

class Resizer {
 public:
  Resizer(const Call& call, bool is_old)
      : call_(call),
        mode_(call.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(
            is_old ? "asymmetric"
                   : call.choice("coordinate_transformation_mode",
                                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding_(is_old ? "old"
                         : call.choice("nearest_mode",
                                       {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        sharpness_(call.number("cubic_coeff_a", -0.75)),
        outside_(call.number("extrapolation_value", 0)),
        antialiases_(call.flag("antialias")),
        excludes_outside_(call.flag("exclude_outside")) {}

  bool crops() const { return transform_ == "tf_crop_and_resize"; }

  Tensor resized(Tensor x, const std::vector<Stretch>& stretches) const {
    const DType type = x.dtype();
    if (mode_ != "nearest") x = cast(x, is_float(type) ? compute_type(type) : DType::f64);
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      const Stretch& stretch = stretches[axis];
      if (is_idle(stretch)) continue;
      x.builder().require(stretch.from > 0 || stretch.to == 0, {"an empty axis cannot be resized"});
      x = mode_ == "nearest" ? nearest(x, axis, stretch) : interpolated(x, axis, stretch);
    }
    return x.builder().map(x.shape(), [&](const Index& i) {
      Expr value = x.at(i);
      if (!is_float(type) && is_float(x.dtype()))
        value = clamp(apply(Op::round, {value}), exact(lowest_value(type)), exact(highest_value(type)));
      for (size_t axis = 0; crops() && axis < i.size(); ++axis) {
        if (is_idle(stretches[axis])) continue;
        const Expr source = source_of(i[axis], stretches[axis]);
        value = choose(source < 0 || source > exact(stretches[axis].from - 1), outside_, value);
      }
      return cast(value, type);
    });
  }

 private:
  bool is_idle(const Stretch& stretch) const {
    return call_.builder().proves(stretch.from == stretch.to) &&
           same(stretch.numerator, stretch.denominator) && (stretch.start == 0 && stretch.end == 1).is_true();
  }

  Expr source_of(Expr position, const Stretch& stretch) const {
    const Expr at = exact(position), last = exact(stretch.from - 1), steps = exact(max(stretch.to - 1, 1));
    if (transform_ == "asymmetric") return stretch.unscaled(at);
    if (transform_ == "align_corners") return at * last / steps;
    if (transform_ == "tf_half_pixel_for_nn") return stretch.unscaled(at + 0.5);
    if (crops()) {
      const Expr width = stretch.end - stretch.start;
      return stretch.start * last + select(stretch.to == 1, width * last / 2, at * width * last / steps);
    }
    const Expr centred = stretch.unscaled(at + 0.5) - 0.5;
    if (transform_ == "pytorch_half_pixel") return choose(stretch.to == 1, 0, centred);
    if (transform_ == "half_pixel") return centred;
    return centred + (exact(stretch.from) - stretch.unscaled(exact(stretch.to))) / 2;
  }

  Expr rounded(Expr source, const Stretch& stretch) const {
    const auto ceil = [](Expr x) { return apply(Op::ceil, {x}); };
    // A scale is a rounded float32, which must not decide a tie.
    source = select(abs(source) < 0x1p20, exact(cast(source, DType::f32)), source);
    if (rounding_ == "round_prefer_floor") return ceil(source - 0.5);
    if (rounding_ == "round_prefer_ceil") return floor(source + 0.5);
    if (rounding_ == "old") return select(stretch.scale() < 1, ceil(source), floor(source));
    return rounding_ == "floor" ? floor(source) : ceil(source);
  }

  Tensor nearest(Tensor x, int axis, const Stretch& stretch) const {
    const bool floors = transform_ == "asymmetric" && (rounding_ == "floor" || rounding_ == "old");
    // A whole factor needs no table.
    const Expr factor =
        stretch.scale().is_constant() ? cast(stretch.scale(), DType::index) : stretch.to / stretch.from;
    if (floors && factor.is_constant() && !factor.is(0) && same(stretch.to, stretch.from * factor) &&
        (!stretch.scale().is_constant() || (stretch.scale() == exact(factor)).is_true()))
      return view(x, with(x.shape(), axis, stretch.to),
                  [&](const Index& i) { return with(i, axis, i[axis] / factor); });
    return take_at(x, axis, stored(x.builder().map({stretch.to}, [&](const Index& i) {
                     return cast(rounded(source_of(i[0], stretch), stretch), DType::i64);
                   })));
  }

  Expr weight_at(Expr distance) const {
    if (mode_ == "linear") return relu(1 - distance);
    return select(distance <= 1, cubic_near(distance, sharpness_),
                  choose(distance < 2, cubic_far(distance, sharpness_), 0));
  }

  Tensor interpolated(Tensor x, int axis, const Stretch& stretch) const {
    Builder& builder = x.builder();
    // To antialias, the filter widens by as much as the axis shrinks.
    const Expr squeeze =
        antialiases_ ? choose(stretch.to == 0, 1, min(stretch.scale(), 1)) : real(1, DType::f64);
    const Expr radius = cast(apply(Op::ceil, {(mode_ == "linear" ? 1 : 2) / squeeze}), DType::index);
    const Shape table{stretch.to, 2 * radius};
    const auto place = [&](const Index& i) {
      return floor(source_of(i[0], stretch)) + exact(i[1] + 1 - radius);
    };
    Tensor weights = builder.map(table, [&](const Index& i) {
      const Expr weight = weight_at(abs(place(i) - source_of(i[0], stretch)) * squeeze);
      return excludes_outside_ ? choose(place(i) >= 0 && place(i) < exact(stretch.from), weight, 0) : weight;
    });
    if (antialiases_ || excludes_outside_) weights = weights / sum(weights, {{1}, KeepDim::yes});
    weights = stored(cast(weights, x.dtype()));
    const Tensor places =
        stored(builder.map(table, [&](const Index& i) { return cast(place(i), DType::i64); }));
    const auto term = [&](const Index& i, Expr tap) {
      return x.at(with(i, axis, trusted(places.at({i[axis], tap}), stretch.from))) *
             weights.at({i[axis], tap});
    };
    const Shape shape = with(x.shape(), axis, stretch.to);
    if (!(radius <= 2).is_true() || !radius.is_constant())
      return builder.reduce(Reducer::sum, shape, {table[1]},
                            [&](const Index& i, const Index& tap) { return term(i, tap[0]); });
    return builder.map(shape, [&](const Index& i) {
      Expr total = term(i, 0);
      for (int64_t tap = 1; tap < table[1].range().low; ++tap) total = total + term(i, tap);
      return total;
    });
  }

  const Call& call_;
  std::string_view mode_, transform_, rounding_;
  double sharpness_, outside_;
  bool antialiases_, excludes_outside_;
};

bool is_given(const Call& call, size_t position) {
  return call.has(position) && !call.tensor(position).numel().is(0);
}

std::vector<Stretch> by_scales(Tensor x, const AxisList& axes, const Exprs& scales) {
  std::vector<Stretch> stretches;
  const Expr one = real(1, DType::f64);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr scale = axes.value_for(axis, scales, one);
    stretches.push_back({x.size(axis), scaled_size(x.builder(), x.size(axis), scale), scale, one});
  }
  return stretches;
}

std::vector<Stretch> by_sizes(Tensor x, const AxisList& axes, const Exprs& sizes, std::string_view policy) {
  std::vector<Stretch> stretches;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr from = x.builder().simplify(x.size(axis)), to = axes.value_for(axis, sizes, from);
    stretches.push_back({from, to, exact(to), exact(from)});
  }
  if (policy == "stretch") return stretches;
  const Op extreme = policy == "not_larger" ? Op::min : Op::max;
  Expr scale;
  for (const int axis : axes.fixed())
    scale = scale.is_null() ? stretches[axis].scale() : apply(extreme, {scale, stretches[axis].scale()});
  for (const int axis : axes.fixed())
    stretches[axis] = {x.size(axis), cast(scale * exact(x.size(axis)) + 0.5, DType::index), scale,
                       real(1, DType::f64)};
  return stretches;
}

// Before opset 11.
Tensor upsample(const Call& call) {
  const Tensor x = call.tensor(0, 1);
  Exprs scales = call.has(1) ? call.reals(1) : Exprs();
  for (const double scale : call.has(1) ? std::vector<double>() : call.attribute("scales").numbers)
    scales.push_back(real(scale, DType::f64));
  return Resizer(call, true)
      .resized(x, by_scales(x, AxisList::first(call.builder(), x.rank(), x.rank()), scales));
}

Tensor resize(const Call& call) {
  if (call.opset() < 11) return upsample(call);
  const Tensor x = call.tensor(0, 1);
  const Resizer resizer(call, false);
  const auto listed = call.sizes(4, "axes");
  const AxisList axes = listed ? AxisList(call.builder(), *listed, x.rank())
                               : AxisList::first(call.builder(), x.rank(), x.rank());
  const std::string_view policy =
      call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  expect(is_given(call, 2) != is_given(call, 3), "either scales or sizes must be given");
  std::vector<Stretch> stretches =
      is_given(call, 2) ? by_scales(x, axes, call.reals(2)) : by_sizes(x, axes, call.sizes(3), policy);
  if (is_given(call, 1) && resizer.crops()) {
    const Exprs region = call.reals(1);
    expect(std::ssize(region) == 2 * axes.size(), "the region needs a start and an end for each axis");
    for (int axis = 0; Stretch & stretch : stretches) {
      stretch.start = axes.value_for(axis, first_of(region, axes.size()), stretch.start);
      stretch.end = axes.value_for(axis++, last_of(region, axes.size()), stretch.end);
    }
  }
  return resizer.resized(x, stretches);
}

}  // namespace

void add_resize(Registry& registry) {
  registry.add("Resize", resize);
  registry.add("Upsample", upsample);
}

}  // namespace ingot::onnx
