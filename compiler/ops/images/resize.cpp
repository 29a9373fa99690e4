#include "compiler/ops/images/resize.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "compiler/ops/checks.h"
#include "compiler/ops/images/cubic.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"
#include "compiler/support/machine.h"

namespace ingot {
namespace {

// The resizing of one axis.
struct Resize : AxisResize {
  Expr from;
  bool aligns_corners;

  // The distance in the input between neighbours in the output.
  Expr pitch(DType type) const {
    if (aligns_corners) return select(to > 1, cast(from - 1, type) / cast(to - 1, type), real(0, type));
    return factor > 0 ? real(1 / factor, type) : cast(from, type) / cast(to, type);
  }

  Expr source(Expr position, DType type) const {
    const Expr at = cast(position, type);
    return aligns_corners ? pitch(type) * at : pitch(type) * (at + 0.5) - 0.5;
  }

  Tensor table(Builder& builder, const std::function<Expr(Expr)>& entry) const {
    return builder.map({to}, [&](const Index& i) { return entry(i[0]); });
  }
};

Tensor resize_nearest(Tensor x, const Resize& resize, bool is_exact, Expr prefers_sizes) {
  Builder& builder = x.builder();
  // Only for a power of two is the float arithmetic below sure to be a plain division.
  for (int64_t times = 1; times <= 64; times *= 2) {
    const bool fits_factor = resize.factor <= 0 || resize.factor == static_cast<double>(times);
    if (!fits_factor || !builder.proves(resize.to == resize.from * times)) continue;
    return view(x, with(x.shape(), resize.axis, resize.to),
                [&](const Index& i) { return with(i, resize.axis, i[resize.axis] / times); });
  }
  const DType type = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
  return take_at(x, resize.axis, resize.table(builder, [&](Expr position) {
    const Expr at = cast(position, type);
    const Expr source = cast(cast(resize.pitch(type) * (is_exact ? at + 0.5 : at), DType::f32), DType::i64);
    if (is_exact || resize.factor <= 0) return source;
    return select(
        prefers_sizes && resize.to == resize.from, cast(position, DType::i64),
        select(prefers_sizes && resize.to == 2 * resize.from, cast(position / 2, DType::i64), source));
  }));
}

// Linear and cubic interpolation, which weigh two and four neighbours.
struct Neighbours {
  Tensors sources, weights;  // A table of each for each tap.

  Neighbours(Builder& builder, const Resize& resize, Filter filter, DType type) {
    const bool is_linear = filter == Filter::linear;
    const auto source = [&](Expr position) {
      const Expr at = resize.source(position, type);
      return is_linear ? select(resize.to == resize.from, cast(position, type), max(at, 0)) : at;
    };
    const auto whole = [&](Expr position) {
      return min(floor(source(position)), cast(resize.from - 1, type));
    };
    for (int tap = 0; tap < (is_linear ? 2 : 4); ++tap) {
      sources.push_back(stored(resize.table(builder, [&](Expr position) {
        return trusted(cast(whole(position), DType::i64) + (is_linear ? tap : tap - 1), resize.from);
      })));
      weights.push_back(resize.table(builder, [&](Expr position) {
        const Expr fraction = min(max(source(position) - whole(position), 0), 1);
        return is_linear ? Exprs{1 - fraction, fraction}[tap] : cubic_weights(fraction)[tap];
      }));
    }
  }

  int count() const { return static_cast<int>(weights.size()); }
  Expr source(Expr position, int tap) const { return cast(sources[tap].at({position}), DType::index); }
};

Tensor blend_neighbours(Tensor x, const Resize& resize, Filter filter) {
  const Neighbours neighbours(x.builder(), resize, filter, x.dtype());
  return x.builder().map(with(x.shape(), resize.axis, resize.to), [&](const Index& i) {
    Expr sum;
    for (int tap = 0; tap < neighbours.count(); ++tap) {
      const Expr value = x.at(with(i, resize.axis, neighbours.source(i[resize.axis], tap)));
      const Expr weight = neighbours.weights[tap].at({i[resize.axis]});
      sum = tap == 0 ? weight * value : fma(weight, value, sum);
    }
    return sum;
  });
}

// For each output, a run of inputs and a row of their weights.
struct Runs {
  Resize resize;
  Expr longest;
  Tensor firsts, ends, weights = {};

  Expr first(Expr position) const { return trusted(firsts.at({position}), resize.from + 1); }
  Expr length(Expr position) const {
    return clamp(trusted(ends.at({position}), resize.from + 1) - first(position), 0, longest);
  }

  void weigh(const std::function<Expr(Expr position, Expr source)>& weight) {
    weights = firsts.builder().map({resize.to, longest}, [&](const Index& i) {
      const Expr source = first(i[0]) + i[1];
      const Expr value = weight(i[0], source);
      // An axis is left alone if its size does not change.
      const Expr chosen = select(resize.to == resize.from, cast(source == i[0], value.dtype()), value);
      return select(i[1] < length(i[0]), chosen, real(0, value.dtype()));
    });
  }

  Tensor sums(Tensor x) const {
    return x.builder().reduce_ragged(
        Reducer::sum, with(x.shape(), resize.axis, resize.to),
        [&](const Index& i) { return Shape{length(i[resize.axis])}; },
        [&](const Index& i, const Index& tap) {
          const Expr value = x.at(with(i, resize.axis, first(i[resize.axis]) + tap[0]));
          return weights.at({i[resize.axis], tap[0]}) * cast(value, weights.dtype());
        });
  }
};

Runs runs_of_neighbours(Builder& builder, const Resize& resize, Filter filter, DType type) {
  const Neighbours neighbours(builder, resize, filter, type);
  const int count = neighbours.count();
  Runs runs{resize, count, neighbours.sources.front(),
            elementwise(neighbours.sources.back(), [](Expr last) { return last + 1; })};
  runs.weigh([&](Expr position, Expr source) {
    Expr sum = real(0, type);
    for (int tap = 0; tap < count; ++tap) {
      const Expr more = sum + neighbours.weights[tap].at({position});
      sum = select(neighbours.source(position, tap) == source, more, sum);
    }
    return sum;
  });
  return runs;
}

Expr sinc(Expr x) {
  const Expr angle = x * std::numbers::pi;
  return select(x == 0, real(1, x.dtype()), apply(Op::sin, {angle}) / angle);
}

int radius_of(Filter filter) { return filter == Filter::linear ? 1 : filter == Filter::cubic ? 2 : 3; }

Expr filter_weight(Filter filter, Expr distance) {
  const Expr inside = filter == Filter::linear ? 1 - distance
                      : filter == Filter::cubic
                          ? select(distance < 1, cubic_near(distance, -0.5), cubic_far(distance, -0.5))
                          : sinc(distance) * sinc(distance / 3);
  return select(distance < radius_of(filter), inside, real(0, distance.dtype()));
}

// Stretches the filter when shrinking, so that every input counts.
Runs antialiased_runs(Builder& builder, const Resize& resize, Filter filter, DType type) {
  const Expr stretch = max(resize.pitch(type), 1);
  const Expr support = stretch * radius_of(filter);
  const auto center = [&](Expr position) { return resize.pitch(type) * (cast(position, type) + 0.5); };
  const auto edges = [&](Expr side) {
    return stored(resize.table(
        builder, [&](Expr position) { return cast(center(position) + side + 0.5, DType::i64); }));
  };
  const Expr longest = min(cast(apply(Op::ceil, {support}), DType::index) * 2 + 1, resize.from);
  Runs runs{resize, longest, edges(-support), edges(support)};
  runs.weigh([&](Expr position, Expr source) {
    return filter_weight(filter, abs((cast(source, type) - center(position) + 0.5) * (1 / stretch)));
  });
  runs.weights =
      elementwise(runs.weights, reduce(Reducer::sum, runs.weights, {1}, KeepDim::yes),
                  [](Expr weight, Expr total) { return select(total == 0, weight, weight / total); });
  return runs;
}

// Bytes are resized in fixed point, with as many fraction bits as keep every weight within int16.
Tensor fixed_point_sums(Tensor x, Runs runs) {
  const Expr largest = reduce(Reducer::max, runs.weights, {0, 1}, KeepDim::no).at({});
  const auto power_of_two = [](Expr bits) { return apply(Op::shift_left, {integer(1, DType::i32), bits}); };
  constexpr int most_bits = 22;
  const Term fits_another_bit = [&](const Index&, const Index& bit) {
    const Expr unit = cast(power_of_two(cast(bit[0] + 1, DType::i32)), DType::f64);
    return cast(largest * unit + 0.5 < 32768, DType::i32);
  };
  const Expr bits = x.builder().reduce(Reducer::sum, {}, {most_bits}, fits_another_bit).at({});
  runs.weights = stored(elementwise(runs.weights, [&](Expr weight) {
    const Expr half = apply(Op::copysign, {real(0.5, DType::f64), weight});
    return cast(weight * cast(power_of_two(bits), DType::f64) + half, DType::i32);
  }));
  return stored(elementwise(runs.sums(x), [&](Expr sum) {
    return cast(min(max(apply(Op::shift_right, {sum + power_of_two(bits) / 2, bits}), 0), 255), DType::u8);
  }));
}

// With the axis outermost, one weight serves a whole vector. Channels come next, as they may in `x`.
Tensor turned_fixed_point_sums(Tensor x, Runs runs) {
  const int axis = std::exchange(runs.resize.axis, 0);
  const Tensor sums = fixed_point_sums(stored(move_axis(transpose(x, 0, 1), axis, 0)), runs);
  return stored(transpose(move_axis(sums, 0, axis), 0, 1));
}

bool gains_by_turning(Tensor x, int axis) {
  const int64_t fewest_rows = x.builder().graph().costs->turned_resize_rows;
  return fewest_rows > 0 && axis >= 2 && axis == x.rank() - 1 &&
         !x.builder().proves(x.size(-2) < fewest_rows);
}

Tensor interpolate(Tensor x, const Resize& resize, Filter filter, bool antialiases) {
  if (x.dtype() == DType::u8) {
    const auto runs_of = antialiases ? antialiased_runs : runs_of_neighbours;
    const auto sums_of = gains_by_turning(x, resize.axis) ? turned_fixed_point_sums : fixed_point_sums;
    return sums_of(x, runs_of(x.builder(), resize, filter, DType::f64));
  }
  if (antialiases) return antialiased_runs(x.builder(), resize, filter, x.dtype()).sums(x);
  return blend_neighbours(x, resize, filter);
}

}  // namespace

Expr scaled_size(Expr size, double factor) {
  if (factor == std::floor(factor) && std::abs(factor) < 1e6) return size * static_cast<int64_t>(factor);
  return cast(cast(size, DType::f64) * factor, DType::index);
}

Tensor resized(Tensor input, const std::vector<AxisResize>& axes, const ResizeOptions& options) {
  Builder& builder = input.builder();
  const Filter filter = options.filter;
  std::vector<Resize> resizes;
  for (const AxisResize& axis : axes) {
    const Expr from = input.size(axis.axis);
    for (const Expr size : {from, axis.to})
      builder.require(size > 0, {"cannot resize from {} to {}", {from, axis.to}});
    resizes.push_back({axis, from, options.aligns_corners});
  }
  if (is_nearest(filter)) {
    for (const Resize& resize : resizes)
      input = resize_nearest(input, resize, filter == Filter::nearest_exact, options.prefers_sizes);
    return input;
  }
  expect(is_float(input.dtype()) || input.dtype() == DType::u8, "only floats and uint8 can be interpolated");
  // Rows are slowest to resize along, so there should be few by then. Bytes round after each axis.
  const auto turn_of = [&](const Resize& resize) {
    return std::pair(resize.axis + 1 == input.rank() || builder.proves(resize.to >= resize.from),
                     -resize.axis);
  };
  if (options.antialiases && is_float(input.dtype())) std::ranges::sort(resizes, {}, turn_of);
  Tensor x = widen(input);
  for (const Resize& resize : resizes) {
    const bool is_copy = options.antialiases || filter == Filter::linear || resize.factor <= 0;
    if (is_copy && builder.proves(resize.to == resize.from)) continue;
    x = interpolate(x, resize, filter, options.antialiases);
  }
  return cast(x, input.dtype());
}

}  // namespace ingot
