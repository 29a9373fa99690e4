#include "compiler/ops/images/boxes.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/ops/composites/suppression.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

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

// What both kinds of pooling read. Their results are [region, row, column, channel].
class Regions {
 public:
  Regions(Tensor input, Tensor regions, const RoiOptions& options) : options_(options) {
    Builder& builder = input.builder();
    expect(is_float(input.dtype()), "the input must hold floats");
    expect_rank(input, 4, 4, "input");
    expect_rank(regions, 2, 2, "rois");
    x = channels_last(widen(input));
    boxes = cast(regions, x.dtype());
    builder.require_equal(boxes.size(1), 5, "the actual and needed lengths of a region");
    builder.require(x.size(2) > 0 && x.size(3) > 0, {"cannot sample an empty image"});
    images_ = cast(pick(boxes, 1, 0), DType::i64);
    check_indices(images_, x.size(0), Negative::refused);
    const Expr bins = options.has_channels_by_bin ? options.height * options.width : 1;
    builder.require(x.size(1) % bins == 0, {"{} channels cannot be shared among {} bins", {x.size(1), bins}});
    shape = {boxes.size(0), options.height, options.width, x.size(1) / bins};
  }

  Expr pixel(const Index& i, Expr row, Expr column) const {
    const Expr channel = options_.has_channels_by_bin ? (i[3] * shape[1] + i[1]) * shape[2] + i[2] : i[3];
    return x.at({trusted(images_.at({i[0]}), x.size(0)), channel, row, column});
  }

  Tensor x, boxes;
  Shape shape;

 private:
  const RoiOptions& options_;
  Tensor images_;
};

}  // namespace

Tensor suppress_non_maxima(Tensor corners, Tensor scores, Expr most_overlap) {
  Builder& builder = scores.builder();
  expect_rank(scores, 1, 1, "scores");
  expect(is_float(corners.dtype()), "the boxes must hold floats");
  const Expr count = scores.size(0);
  require_same_shape(builder, corners.shape(), {count, 4}, "the actual and needed sizes of the boxes");
  const Tensor order = sort_rows(scores, true, count).positions;
  const Tensor boxes =
      stored(transpose(cast(take_at(corners, 0, order), compute_type(corners.dtype())), 0, 1));
  return take_at(order, 0, true_positions(surviving_boxes(boxes, most_overlap)));
}

Tensor roi_align(Tensor input, Tensor regions, const RoiOptions& options) {
  Builder& builder = input.builder();
  const Regions all(input, regions, options);
  const Tensor x = all.x;
  const Shape& shape = all.shape;
  const RegionAxis rows(options, all.boxes, 2, shape[1], x.size(2));
  const RegionAxis columns(options, all.boxes, 1, shape[2], x.size(3));
  const auto samples = [&](const Index& i) { return Shape{rows.samples(i[0]), columns.samples(i[0])}; };
  const Tensor sums =
      builder.reduce_ragged(Reducer::sum, shape, samples, [&](const Index& i, const Index& number) {
        const auto row = rows.sample(i[0], i[1], number[0]);
        const auto column = columns.sample(i[0], i[2], number[1]);
        const auto along_row = [&](Expr y) {
          return (1 - column.fraction) * all.pixel(i, y, column.low) +
                 column.fraction * all.pixel(i, y, column.high);
        };
        const Expr value = (1 - row.fraction) * along_row(row.low) + row.fraction * along_row(row.high);
        return select(row.is_inside && column.is_inside, value, real(0, x.dtype()));
      });
  const Tensor means = builder.map(shape, [&](const Index& i) {
    const Expr count = product(samples(i));
    return cast(sums.at(i) / cast(options.has_channels_by_bin ? count : max(count, 1), x.dtype()),
                input.dtype());
  });
  return move_axis(means, 3, 1);
}

Tensor roi_pool(Tensor input, Tensor regions, const RoiOptions& options) {
  Builder& builder = input.builder();
  const Regions all(input, regions, options);
  const DType type = all.x.dtype();
  const bool averages = options.has_channels_by_bin;
  // A bin's first pixel, and how many it has. `axis` is 1 for rows and 2 for columns.
  const auto span = [&](const Index& i, int axis) {
    const auto edge = [&](int column) {
      const Expr at = all.boxes.at({i[0], column}) * cast(options.scale, type);
      return trunc(at) + choose(abs(at - trunc(at)) >= 0.5, copysign(real(1, type), at), 0);
    };
    const Expr start = edge(3 - axis), size = all.x.size(axis + 1);
    const Expr bin = max(edge(5 - axis) - start + (averages ? 0 : 1), 1) / cast(all.shape[axis], type);
    const auto within = [&](Expr at) {
      return trusted(cast(at + start, DType::i64), averages ? size : size + 1);
    };
    const Expr first = within(floor(cast(i[axis], type) * bin));
    return std::pair(first, max(within(apply(Op::ceil, {cast(i[axis] + 1, type) * bin})) - first, 0));
  };
  const auto extents = [&](const Index& i) { return Shape{span(i, 1).second, span(i, 2).second}; };
  const Expr least = real(-std::numeric_limits<float>::max(), type);
  const Tensor folded = builder.reduce_ragged(
      averages ? Reducer::sum : Reducer::max, all.shape, extents, [&](const Index& i, const Index& step) {
        const Expr pixel = all.pixel(i, min(span(i, 1).first + step[0], all.x.size(2) - 1),
                                     min(span(i, 2).first + step[1], all.x.size(3) - 1));
        return averages ? pixel : select(pixel > least, pixel, least);
      });
  return move_axis(builder.map(all.shape,
                               [&](const Index& i) {
                                 const Expr count = product(extents(i));
                                 const Expr value =
                                     averages ? folded.at(i) / cast(count, type) : folded.at(i);
                                 return cast(choose(count == 0, 0, value), input.dtype());
                               }),
                   3, 1);
}

}  // namespace ingot
