#include "compiler/ops/ordering/histograms.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/indexing/counting.h"
#include "compiler/ops/ordering/searching.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

BinRange span_of_data(Tensor x) {
  const auto extreme = [&](Reducer reducer, int if_empty) {
    return select(x.size(0) > 0, reduce(reducer, x, {0}, KeepDim::no).at({}), integer(if_empty, x.dtype()));
  };
  return {extreme(Reducer::min, 0), extreme(Reducer::max, 1)};
}

// Checks the span, and gives a single point `margin` on both sides.
BinRange usable(Builder& builder, BinRange span, double margin) {
  const Expr beyond = highest_value(span.low.dtype());
  builder.check(
      {}, [&](const Index&) { return -beyond < span.low && span.low <= span.high && span.high < beyond; }, {},
      {"the range of a histogram must be finite and in order"});
  const Expr is_point = span.low == span.high;
  return {select(is_point, span.low - margin, span.low), select(is_point, span.high + margin, span.high)};
}

Expr bin_count(Builder& builder, Expr bins) {
  builder.require(bins > 0, {"a histogram needs at least one bin, not {}", {bins}});
  return bins;
}

Tensor edges_of(const Bins& bins, Tensor x) {
  Builder& builder = x.builder();
  if (bins.edges) {
    expect_rank(*bins.edges, 1, 1, "bins");
    bin_count(builder, bins.edges->size(0) - 1);
    return cast(*bins.edges, x.dtype());
  }
  const BinRange span = usable(builder, bins.range ? *bins.range : span_of_data(x), 0.5);
  const Expr count = bin_count(builder, bins.count) + 1;
  return builder.map({count},
                     [&](const Index& i) { return evenly_spaced(span.low, span.high, count, i[0]); });
}

}  // namespace

Tensor even_histogram(Tensor x, Expr bins, std::optional<BinRange> range) {
  Builder& builder = x.builder();
  bin_count(builder, bins);
  const BinRange span = usable(builder, range ? *range : span_of_data(x), 1);
  return tally(builder, x.size(0), bins, [&](Expr i) {
    const Expr value = x.at({i});
    const Expr bin = cast((value - span.low) * cast(bins, x.dtype()) / (span.high - span.low), DType::i64);
    return std::pair(bin, value >= span.low && value <= span.high);
  });
}

Histogram histogram(Tensor points, const std::vector<Bins>& bins, std::optional<Tensor> weight) {
  Builder& builder = points.builder();
  const DType type = points.dtype();
  Tensors edges;
  Tensors places;
  Shape shape;
  for (size_t axis = 0; axis < bins.size(); ++axis) {
    const Tensor x = pick(points, 1, axis);
    edges.push_back(edges_of(bins[axis], x));
    places.push_back(search_sorted(edges.back(), x, Ties::after));
    shape.push_back(edges.back().size(0) - 1);
  }
  const Tensor weights = reshape(
      weight ? cast(*weight, type) : full(builder, {points.size(0)}, integer(1, type)), {points.size(0)});
  const Tensor counts =
      builder.scatter(zeros(builder, shape, type), weights.shape(), {Reducer::sum}, [&](const Index& i) {
        Write write{{}, weights.at(i)};
        for (size_t axis = 0; axis < bins.size(); ++axis) {
          const Expr value = points.at({i[0], axis});
          write.index.push_back(trusted(places[axis].at(i) - 1, shape[axis]));
          write.mask = write.mask && value >= edges[axis].at({0}) && value <= edges[axis].at({shape[axis]});
        }
        return write;
      });
  return {counts, edges};
}

Tensor density_of(const Histogram& histogram) {
  const Tensor counts = histogram.counts;
  const Tensors& edges = histogram.edges;
  const Tensor total = reduce(Reducer::sum, flattened(counts), {0}, KeepDim::no);
  return counts.builder().map(counts.shape(), [&](const Index& i) {
    Expr density = counts.at(i) / total.at({});
    for (size_t axis = 0; axis < edges.size(); ++axis) {
      density = density / (edges[axis].at({i[axis] + 1}) - edges[axis].at({i[axis]}));
    }
    return density;
  });
}

}  // namespace ingot
