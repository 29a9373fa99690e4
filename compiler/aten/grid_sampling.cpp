// Sampling an image at given coordinates, and the coordinates of an affine map.
#include "compiler/aten/shape_operators.h"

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
}

}  // namespace ingot::aten
