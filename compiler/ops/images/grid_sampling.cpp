#include "compiler/ops/images/grid_sampling.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/ops/images/cubic.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// A sample along one axis: a whole coordinate, still a float, and its weight.
struct Tap {
  Expr coordinate, weight;
};

struct Sampler : GridOptions {
  // From [-1, 1] to pixels.
  Expr in_pixels(Expr coordinate, Expr size) const {
    return aligns_corners ? (coordinate + 1) * ((size - 1) / 2) : (coordinate + 1) * (size / 2) - 0.5;
  }

  Expr brought_inside(Expr coordinate, Expr size) const {
    if (outside == Outside::zeros) return coordinate;
    if (outside == Outside::reflection) {
      const double low = aligns_corners ? 0 : -0.5;
      const Expr period = 2 * (aligns_corners ? size - 1 : size);
      const Expr phase = apply(Op::rem, {abs(coordinate - low), period});
      coordinate = min(phase, period - phase) + low;
    }
    // NaN, which a period of zero also gives, goes to the first pixel.
    return select(coordinate > 0, min(coordinate, size - 1), real(0, coordinate.dtype()));
  }

  // Cubic sampling brings each tap inside; the others bring in the point itself.
  Expr point(Expr coordinate, Expr size) const {
    const Expr pixel = in_pixels(coordinate, size);
    return sampling == Sampling::cubic ? pixel : brought_inside(pixel, size);
  }

  std::vector<Tap> taps(Expr point, Expr size) const {
    if (sampling == Sampling::nearest) return {{apply(Op::round, {point}), real(1, point.dtype())}};
    const Expr whole = floor(point);
    const Expr fraction = point - whole;
    if (sampling == Sampling::linear) return {{whole, 1 - fraction}, {whole + 1, fraction}};
    std::vector<Tap> taps;
    for (const Expr weight : cubic_weights(fraction)) {
      taps.push_back({brought_inside(whole + (std::ssize(taps) - 1), size), weight});
    }
    return taps;
  }
};

// The weighted sum over the taps of the axes of `x` that `source` does not reach yet.
Expr blend(Tensor x, const std::vector<std::vector<Tap>>& taps, const Index& source, Expr is_inside) {
  const int axis = static_cast<int>(source.size());
  if (axis == x.rank()) return select(is_inside, x.at(source), real(0, x.dtype()));
  Expr sum;
  for (const Tap& tap : taps[axis - 2]) {
    const Expr exists = tap.coordinate >= 0 && tap.coordinate < cast(x.size(axis), x.dtype());
    const Expr position = trusted(cast(tap.coordinate, DType::i64), x.size(axis));
    const Expr term = tap.weight * blend(x, taps, joined(source, {position}), is_inside && exists);
    sum = sum.is_null() ? term : sum + term;
  }
  return sum;
}

// What lies under each shifted tap of each window, as [batch, channels, taps, rows, columns].
Tensor deformed_patches(Tensor x, const Slides& slides, const Deformation& deformation) {
  Builder& builder = x.builder();
  const int64_t groups = deformation.groups;
  expect(groups > 0, "the number of offset groups must be positive");
  builder.require(x.size(1) % groups == 0, {"{} channels do not divide into {} groups", {x.size(1), groups}});
  builder.require(x.size(2) > 0 && x.size(3) > 0, {"cannot sample an empty image"});
  const Shape window{slides[0].size, slides[1].size};
  const Expr taps = product(window);
  const Shape shape{x.size(0), x.size(1), taps, slides[0].count(builder, x.size(2)),
                    slides[1].count(builder, x.size(3))};
  const auto for_each_tap = [&](Tensor given, std::string_view name, int count) {
    require_same_shape(builder, given.shape(), {shape[0], groups * taps * count, shape[3], shape[4]},
                       fmt::format("the actual and needed sizes of the {}", name));
    return cast(given, x.dtype());
  };
  const Tensor offsets = for_each_tap(deformation.offsets, "offset", 2);
  const Tensor mask = deformation.mask ? for_each_tap(*deformation.mask, "mask", 1) : Tensor();
  const Sampler sampler{{Sampling::linear, Outside::zeros}};
  return builder.map(shape, [&](const Index& i) {
    const Expr tap = i[1] / max(x.size(1) / groups, 1) * taps + i[2];
    std::vector<std::vector<Tap>> neighbours;
    for (int axis = 0; axis < 2; ++axis) {
      const Expr size = cast(x.size(axis + 2), x.dtype());
      const Expr unshifted = slides[axis].position(i[axis + 3], unflatten_index(i[2], window)[axis]);
      const Expr point = cast(unshifted, x.dtype()) + offsets.at({i[0], 2 * tap + axis, i[3], i[4]});
      neighbours.push_back(sampler.taps(min(max(point, -1), size), size));  // Infinity is outside, not NaN.
    }
    const Expr value = blend(x, neighbours, {i[0], i[1]}, boolean(true));
    return deformation.mask ? value * mask.at({i[0], tap, i[3], i[4]}) : value;
  });
}

}  // namespace

Tensor grid_sample(Tensor input, Tensor grid, const GridOptions& options) {
  Builder& builder = input.builder();
  const DType type = input.dtype();
  expect(is_float(type), "the input must hold floats");
  Tensor x = cast(input, compute_type(type));
  grid = cast(grid, x.dtype());
  expect_rank(x, 4, 5, "input");
  expect_rank(grid, x.rank(), x.rank(), "grid");
  const int rank = x.rank() - 2;
  builder.require_equal(grid.size(0), x.size(0), "the batch sizes of the grid and of the input");
  builder.require_equal(grid.size(-1), rank, "the numbers of coordinates and of spatial dimensions");
  const Sampler sampler{options};
  const auto size = [&](int axis) { return cast(x.size(axis + 2), x.dtype()); };
  Tensors points;
  for (int axis = 0; axis < rank; ++axis) {
    builder.require(x.size(axis + 2) > 0, {"cannot sample an empty image"});
    // The grid lists the last axis first.
    points.push_back(elementwise(pick(grid, rank + 1, rank - 1 - axis),
                                 [&](Expr coordinate) { return sampler.point(coordinate, size(axis)); }));
  }
  const bool has_few_channels = builder.proves(x.size(1) < 8);
  if (!has_few_channels) x = channels_last(x);
  const int channels = has_few_channels ? 1 : rank + 1;
  const Tensor samples =
      builder.map(inserted(points.front().shape(), channels, x.size(1)), [&](const Index& i) {
        std::vector<std::vector<Tap>> taps(rank);
        for (int axis = 0; axis < rank; ++axis)
          taps[axis] = sampler.taps(points[axis].at(without(i, channels)), size(axis));
        return cast(blend(x, taps, {i[0], i[channels]}, boolean(true)), type);
      });
  return has_few_channels ? samples : move_axis(stored(samples), channels, 1);
}

Tensor affine_grid(Tensor theta, const Shape& size, bool aligns_corners) {
  expect(size.size() == 4 || size.size() == 5, "the size must be that of a batch of images or volumes");
  expect(is_float(theta.dtype()), "theta must hold floats");
  const int rank = static_cast<int>(size.size()) - 2;
  require_same_shape(theta.builder(), theta.shape(), {size[0], rank, rank + 1},
                     "the actual and needed sizes of theta");
  const DType wide = compute_type(theta.dtype());
  return theta.builder().map(joined(without(size, 1), {rank}), [&](const Index& i) {
    const auto coefficient = [&](int column) { return cast(theta.at({i[0], i.back(), column}), wide); };
    Expr sum = coefficient(rank);
    for (int axis = 0; axis < rank; ++axis) {
      const Expr steps = size[axis + 2];
      const Expr spread = cast(aligns_corners ? max(steps - 1, 1) : steps, wide);
      sum = fma(coefficient(rank - 1 - axis), cast(2 * i[axis + 1] + 1 - steps, wide) / spread, sum);
    }
    return cast(sum, theta.dtype());
  });
}

// A pointwise convolution of the sampled patches.
Tensor deformable_convolution(Tensor x, const ConvolutionLayer& layer, const Deformation& deformation) {
  const Tensor weight = layer.weight;
  expect(is_float(x.dtype()), "the input must hold floats");
  expect_rank(x, 4, 4, "input");
  const Tensor patches = cast(deformed_patches(widen(x), layer.slides, deformation), x.dtype());
  const Expr taps = patches.size(2);
  return convolve({.input = reshape(patches, with(without(patches.shape(), 2), 1, x.size(1) * taps)),
                   .weight = reshape(weight, {weight.size(0), weight.size(1) * taps, 1, 1}),
                   .bias = layer.bias,
                   .window = {{1, 1}, {1, 1}, {0, 0}, {0, 0}},
                   .groups = layer.groups});
}

}  // namespace ingot
