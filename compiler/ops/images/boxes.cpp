#include "compiler/ops/images/boxes.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Intersection over union of two rows of (x1, y1, x2, y2).
Expr overlap(Tensor boxes, Expr a, Expr b) {
  const auto edge = [&](Expr box, int column) { return boxes.at({box, column}); };
  const auto area = [&](Expr box) { return (edge(box, 2) - edge(box, 0)) * (edge(box, 3) - edge(box, 1)); };
  const auto shared = [&](int axis) {
    return max(min(edge(a, axis + 2), edge(b, axis + 2)) - max(edge(a, axis), edge(b, axis)), 0);
  };
  const Expr intersection = shared(0) * shared(1);
  return intersection / (area(a) + area(b) - intersection);
}

// One axis of the regions of roi_align.
class RegionAxis {
 public:
  // `column` is 1 for x and 2 for y.
  RegionAxis(const RoiOptions& options, Tensor regions, int column, Expr bins, Expr size) : size_(size) {
    const DType type = regions.dtype();
    const bool is_aligned = options.is_aligned;
    const auto edge = [&](int at) {
      return elementwise(pick(regions, 1, at),
                         [&](Expr x) { return x * cast(options.scale, type) - (is_aligned ? 0.5 : 0.0); });
    };
    start_ = edge(column);
    bin_ = elementwise(edge(column + 2) - start_,
                       [&](Expr span) { return (is_aligned ? span : max(span, 1)) / cast(bins, type); });
    if (options.samples > 0) fixed_samples_ = options.samples;
  }

  Expr samples(Expr region) const {
    if (!fixed_samples_.is_null()) return fixed_samples_;
    return trusted(cast(apply(Op::ceil, {bin_.at({region})}), DType::i64), most_samples + 1);
  }

  struct Sample {
    Expr is_inside, low, high, fraction;
  };

  Sample sample(Expr region, Expr bin, Expr number) const {
    const DType type = bin_.dtype();
    const Expr width = bin_.at({region});
    const Expr at = start_.at({region}) + cast(bin, type) * width +
                    (cast(number, type) + 0.5) * width / cast(samples(region), type);
    const Expr inner = min(max(at, 0), cast(size_ - 1, type));
    const Expr low = cast(inner, DType::i64);
    return {at >= -1 && at <= cast(size_, type), trusted(low, size_), trusted(low + 1, size_),
            inner - floor(inner)};
  }

 private:
  static constexpr int64_t most_samples = std::numeric_limits<int32_t>::max();

  Expr size_, fixed_samples_;
  Tensor start_, bin_;
};

}  // namespace

// Each turn keeps the best box that is still alive, and kills the later ones that it overlaps.
Tensor suppress_non_maxima(Tensor corners, Tensor scores, Expr most_overlap) {
  Builder& builder = scores.builder();
  expect_rank(scores, 1, 1, "scores");
  expect(is_float(corners.dtype()), "the boxes must hold floats");
  const Expr count = scores.size(0);
  require_same_shape(builder, corners.shape(), {count, 4}, "the actual and needed sizes of the boxes");
  const Tensor order = sort_rows(scores, true, count).positions;
  const Tensor boxes = cast(take_at(corners, 0, order), compute_type(corners.dtype()));
  const Expr threshold = cast(most_overlap, DType::f64);
  const Expr end = cast(count, DType::i64);

  const auto has_box = [&](const Tensors& state) { return builder.item(state[1], "next_box") < count; };
  const auto keep_box = [&](const Tensors& state) {
    const Expr best = trusted(state[1].at({}), count);
    const Tensor alive = builder.map({count}, [&](const Index& i) {
      return state[0].at(i) && !(i[0] > best && cast(overlap(boxes, best, i[0]), DType::f64) > threshold);
    });
    const Tensor next = builder.reduce(Reducer::min, {}, {count}, [&](const Index&, const Index& i) {
      return select(alive.at(i) && i[0] > best, cast(i[0], DType::i64), end);
    });
    return Tensors{alive, next};
  };
  const Tensors initial{full(builder, {count}, boolean(true)), zeros(builder, {}, DType::i64)};
  return take_at(order, 0, true_positions(builder.loop(initial, has_box, keep_box).front()));
}

Tensor roi_align(Tensor input, Tensor regions, const RoiOptions& options) {
  Builder& builder = input.builder();
  const DType type = input.dtype();
  expect(is_float(type), "the input must hold floats");
  expect_rank(input, 4, 4, "input");
  const Tensor x = channels_last(cast(input, compute_type(type)));
  regions = cast(regions, x.dtype());

  expect_rank(regions, 2, 2, "rois");
  builder.require_equal(regions.size(1), 5, "the actual and needed lengths of a region");
  builder.require(x.size(2) > 0 && x.size(3) > 0, {"cannot sample an empty image"});
  const Tensor images = cast(pick(regions, 1, 0), DType::i64);
  check_indices(images, x.size(0), Negative::refused);
  const Shape shape{regions.size(0), options.height, options.width, x.size(1)};
  const RegionAxis rows(options, regions, 2, shape[1], x.size(2));
  const RegionAxis columns(options, regions, 1, shape[2], x.size(3));
  const auto samples = [&](const Index& i) { return Shape{rows.samples(i[0]), columns.samples(i[0])}; };
  const Tensor sums =
      builder.reduce_ragged(Reducer::sum, shape, samples, [&](const Index& i, const Index& number) {
        const auto row = rows.sample(i[0], i[1], number[0]);
        const auto column = columns.sample(i[0], i[2], number[1]);
        const auto along_row = [&](Expr y) {
          const auto pixel = [&](Expr at) {
            return x.at({trusted(images.at({i[0]}), x.size(0)), i[3], y, at});
          };
          return (1 - column.fraction) * pixel(column.low) + column.fraction * pixel(column.high);
        };
        const Expr value = (1 - row.fraction) * along_row(row.low) + row.fraction * along_row(row.high);
        return select(row.is_inside && column.is_inside, value, real(0, x.dtype()));
      });
  const Tensor means = builder.map(shape, [&](const Index& i) {
    return cast(sums.at(i) / cast(max(product(samples(i)), 1), x.dtype()), type);
  });
  return move_axis(means, 3, 1);
}

}  // namespace ingot
