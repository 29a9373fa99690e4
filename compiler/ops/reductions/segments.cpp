#include "compiler/ops/reductions/segments.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Where each segment starts and how long it is, along the last axis.
struct Extents {
  Tensor starts;
  Tensor lengths;
};

Extents extents_of(const Segments& segments, int axis, Expr size) {
  const bool has_offsets = segments.are_offsets;
  const Tensor given = cast(segments.bounds, DType::i64);
  expect_rank(given, axis + 1, axis + 1, "the tensor of segments");
  const Expr count = given.size(axis) - (has_offsets ? 1 : 0);
  const Tensor starts = has_offsets ? slice(given, axis, 0, count) : scan(Reducer::sum, given) - given;
  const Tensor lengths = has_offsets ? slice(given, axis, 1, count) - starts : given;
  const Expr limit = cast(size, DType::i64);
  const auto is_within = [&](const Index& i) {
    return starts.at(i) >= 0 && lengths.at(i) >= 0 && lengths.at(i) <= limit - starts.at(i);
  };
  given.builder().check(starts.shape(), is_within, {}, {"a segment lies outside an axis of size {}", {size}});
  if (!has_offsets && segments.must_cover) {
    const Tensor totals = sum(given, {{axis}});
    given.builder().check(totals.shape(), [&](const Index& i) { return totals.at(i) == limit; }, {},
                          {"the segments' lengths do not add up to {}", {size}});
  }
  return {starts, lengths};
}

}  // namespace

Tensor reduce_segments(Tensor data, int axis, const Segments& segments, const SegmentFold& fold) {
  const Tensor x = widen(data);
  expect_rank(x, 1, any_rank, "data");
  const Expr size = x.size(axis);
  const Extents extents = extents_of(segments, axis, size);
  const Shape shape = with(x.shape(), axis, extents.starts.size(axis));
  require_shape(extents.starts, Shape(shape.begin(), shape.begin() + axis + 1), "the tensor of segments");
  const auto of_segment = [&](Tensor values, const Index& i) {
    const Expr value = values.at(Index(i.begin(), i.begin() + axis + 1));
    return cast(min(relu(value), cast(size, DType::i64)), DType::index);
  };
  const Tensor folded = x.builder().reduce_ragged(
      fold.reducer, shape, [&](const Index& i) { return Shape{of_segment(extents.lengths, i)}; },
      [&](const Index& i, const Index& r) {
        return x.at(with(i, axis, min(of_segment(extents.starts, i) + r[0], size - 1)));
      });
  return x.builder().map(shape, [&](const Index& i) {
    Expr value = folded.at(i);
    if (fold.initial) value = combine(fold.reducer, value, cast(*fold.initial, x.dtype()));
    const Expr count = cast(of_segment(extents.lengths, i), x.dtype());
    if (fold.averages) value = value / (fold.initial ? max(count, 1) : count);
    return cast(value, data.dtype());
  });
}

}  // namespace ingot
