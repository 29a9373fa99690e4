// Sampling an image at given coordinates: on a grid, such as an affine map's, or under a deformed window.
#include "compiler/frontends/aten/layers/windows.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/ops/layers/cubic.h"

namespace ingot::aten {
namespace {

// As eager numbers them.
enum class Sampling : uint8_t { linear, nearest, cubic };
enum class Outside : uint8_t { zeros, border, reflection };

// A sample along one axis: a whole coordinate, still a float, and its weight.
struct Tap {
  Expr coordinate, weight;
};

struct Sampler {
  Sampling sampling;
  Outside outside;
  bool aligns_corners;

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

Sampler sampler_of(const Call& call) {
  const int64_t sampling = call.integer("interpolation_mode");
  const int64_t outside = call.integer("padding_mode");
  expect(sampling >= 0 && sampling <= 2 && outside >= 0 && outside <= 2,
         "unknown interpolation or padding mode");
  return {static_cast<Sampling>(sampling), static_cast<Outside>(outside), call.flag("align_corners")};
}

Tensor grid_sample(const Call& call) {
  Builder& builder = call.builder();
  const DType type = call.tensor("input").dtype();
  expect(is_float(type), "the input must hold floats");
  Tensor x = cast(call.tensor("input"), compute_type(type));
  const Tensor grid = cast(call.tensor("grid"), x.dtype());
  expect_rank(x, 4, 5, "input");
  expect_rank(grid, x.rank(), x.rank(), "grid");
  const int rank = x.rank() - 2;
  builder.require_equal(grid.size(0), x.size(0), "the batch sizes of the grid and of the input");
  builder.require_equal(grid.size(-1), rank, "the numbers of coordinates and of spatial dimensions");
  const Sampler sampler = sampler_of(call);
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

Tensor affine_grid(const Call& call) {
  const Tensor theta = call.tensor("theta");
  const Shape size = call.sizes("size");
  expect(size.size() == 4 || size.size() == 5, "the size must be that of a batch of images or volumes");
  expect(is_float(theta.dtype()), "theta must hold floats");
  const int rank = static_cast<int>(size.size()) - 2;
  require_same_shape(call.builder(), theta.shape(), {size[0], rank, rank + 1},
                     "the actual and needed sizes of theta");
  const DType wide = compute_type(theta.dtype());
  const bool aligns_corners = call.flag("align_corners");
  return call.builder().map(joined(without(size, 1), {rank}), [&](const Index& i) {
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

Slide slide_along(const Call& call, char axis, Expr size) {
  const auto argument = [&](std::string_view name) { return call.integer(fmt::format("{}_{}", name, axis)); };
  expect(argument("stride") > 0 && argument("dilation") > 0, "strides and dilations must be positive");
  return {size, argument("stride"), argument("pad"), argument("dilation")};
}

// What lies under each shifted tap of each window, as [batch, channels, taps, rows, columns].
Tensor deformed_patches(const Call& call, Tensor x, const Slides& slides) {
  Builder& builder = call.builder();
  const int64_t groups = call.integer("offset_groups");
  expect(groups > 0, "the number of offset groups must be positive");
  builder.require(x.size(1) % groups == 0, {"{} channels do not divide into {} groups", {x.size(1), groups}});
  builder.require(x.size(2) > 0 && x.size(3) > 0, {"cannot sample an empty image"});
  const Shape window{slides[0].size, slides[1].size};
  const Expr taps = product(window);
  const Shape shape{x.size(0), x.size(1), taps, slides[0].count(builder, x.size(2)),
                    slides[1].count(builder, x.size(3))};
  const auto for_each_tap = [&](std::string_view name, int count) {
    const Tensor given = cast(call.tensor(name), x.dtype());
    require_same_shape(builder, given.shape(), {shape[0], groups * taps * count, shape[3], shape[4]},
                       fmt::format("the actual and needed sizes of the {}", name));
    return given;
  };
  const Tensor offsets = for_each_tap("offset", 2);
  const bool has_mask = call.flag("use_mask");
  const Tensor mask = has_mask ? for_each_tap("mask", 1) : Tensor();
  const Sampler sampler{Sampling::linear, Outside::zeros, false};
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
    return has_mask ? value * mask.at({i[0], tap, i[3], i[4]}) : value;
  });
}

// A pointwise convolution of the sampled patches.
Tensor deformable_convolution(const Call& call) {
  const Tensor x = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  expect(is_float(x.dtype()), "the input must hold floats");
  expect_rank(x, 4, 4, "input");
  expect_rank(weight, 4, 4, "weight");
  const Slides slides{slide_along(call, 'h', weight.size(2)), slide_along(call, 'w', weight.size(3))};
  const Tensor patches = cast(deformed_patches(call, cast(x, compute_type(x.dtype())), slides), x.dtype());
  const Expr taps = patches.size(2);
  return convolve({.input = reshape(patches, with(without(patches.shape(), 2), 1, x.size(1) * taps)),
                   .weight = reshape(weight, {weight.size(0), weight.size(1) * taps, 1, 1}),
                   .bias = call.tensor("bias"),
                   .window = {{1, 1}, {1, 1}, {0, 0}, {0, 0}},
                   .groups = call.integer("groups")});
}

}  // namespace

void add_grid_sampling(Registry& registry) {
  for (const char* name : {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}) {
    registry.add(fmt::format("{}(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
                             "bool align_corners) -> Tensor",
                             name),
                 grid_sample);
  }
  registry.add("affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
               affine_grid);
  registry.add(
      "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
      "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, "
      "SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor",
      deformable_convolution);
}

}  // namespace ingot::aten
