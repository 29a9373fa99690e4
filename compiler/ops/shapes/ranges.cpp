#include "compiler/ops/shapes/ranges.h"

#include <numbers>

namespace ingot {
namespace {

void require_finite(Builder& builder, const Progression& range) {
  const auto& [start, end, step] = range;
  builder.require((step > 0 && end >= start) || (step < 0 && end <= start),
                  {"a range cannot go from {} to {} in steps of {}", {start, end, step}});
}

Tensor first_terms(Builder& builder, const Progression& range, Expr count, DType type) {
  // An integer result is counted in integers, even from fractional bounds.
  const DType wide = is_float(type) ? range.start.dtype() : DType::index;
  return builder.map({builder.simplify(count)}, [&](const Index& i) {
    return cast(cast(range.start, wide) + cast(range.step, wide) * cast(i[0], wide), type);
  });
}

}  // namespace

Tensor half_open_range(Builder& builder, const Progression& range, DType type) {
  require_finite(builder, range);
  const Expr span = range.end - range.start;
  const Expr count = is_float(span.dtype()) ? cast(apply(Op::ceil, {span / range.step}), DType::index)
                                            : ceil_div(select(range.step > 0, span, -span), abs(range.step));
  return first_terms(builder, range, count, type);
}

Tensor closed_range(Builder& builder, const Progression& range, DType type) {
  require_finite(builder, range);
  return first_terms(builder, range, cast((range.end - range.start) / range.step + 1, DType::index), type);
}

Tensor window_function(Builder& builder, Expr length, bool is_periodic, DType type,
                       const std::function<Tensor(Tensor phase)>& shape) {
  const Expr period = is_periodic ? length : length - 1;
  const Tensor phase = builder.map(
      {length}, [&](const Index& i) { return cast(i[0], DType::f64) / cast(period, DType::f64); });
  return elementwise(shape(phase),
                     [&](Expr value) { return select(length == 1, integer(1, type), cast(value, type)); });
}

Tensor cosine_sum(Tensor phase, double constant, double first, double second) {
  return elementwise(phase, [&](Expr turn) {
    const Expr angle = turn * (2 * std::numbers::pi);
    const Expr sum = constant - first * apply(Op::cos, {angle});
    return second == 0 ? sum : sum + second * apply(Op::cos, {angle * 2});
  });
}

}  // namespace ingot
