// Sums, extremes and norms over axes.
#include "compiler/ops/reductions/reductions.h"

#include <cmath>

#include "compiler/ops/formulas.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

void require_elements(Tensor x, const Axes& axes) {
  for (const int axis : axes) {
    x.builder().require(x.size(axis) > 0,
                        {fmt::format("axis {} is empty, so it has no extreme value", axis)});
  }
}

}  // namespace

Tensor sum(Tensor x, const Reduction& over) { return reduce(Reducer::sum, x, over.axes, over.keep); }

Tensor sum_all(Tensor x) { return sum(x, {axis_range(0, x.rank())}); }

Tensor mean(Tensor x, const Reduction& over) {
  const Expr count = reduced_count(x, over.axes);
  return elementwise(sum(widen(x), over),
                     [&](Expr total) { return cast(total / cast(count, total.dtype()), x.dtype()); });
}

Tensor log_sum_exp(Tensor x, const Reduction& over) {
  const Tensor shift = elementwise(reduce(Reducer::max, x, over.axes, KeepDim::yes),
                                   [](Expr top) { return choose(is_infinite(top), 0, top); });
  const Tensor total = sum(elementwise(x, shift, [](Expr v, Expr top) { return exp(v - top); }), over);
  return elementwise(total, reshape(shift, total.shape()), [](Expr v, Expr top) { return log(v) + top; });
}

Tensor unshifted_log_sum_exp(Tensor x, const Reduction& over) {
  const Tensor others = sum(elementwise(x, [](Expr v) { return choose(v == 0, 0, exp(v)); }), over);
  const Tensor ones = sum(elementwise(x, [](Expr v) { return cast(v == 0, v.dtype()); }), over);
  return elementwise(others, ones, [](Expr rest, Expr count) {
    return choose(count == 0, log(rest), log1p(rest + (count - 1)));
  });
}

Tensor extreme(Reducer reducer, Tensor x, const Reduction& over) {
  require_elements(x, over.axes);
  return reduce(reducer, x, over.axes, over.keep);
}

Tensor extreme_position(Reducer reducer, Tensor x, const Reduction& over) {
  require_elements(x, over.axes);
  return arg_reduce(reducer, x, over.axes, over.keep);
}

Tensor sum_of_powers(Tensor x, double order, const Reduction& over) {
  const auto term = [&](Expr v) { return order == 2 ? square(v) : power(abs(v), real(order, v.dtype())); };
  return sum(elementwise(x, term), over);
}

Tensor vector_norm(Tensor x, double order, const Reduction& over) {
  // The norm of one element is its magnitude, even where its power would overflow.
  if (std::isinf(order) || (order != 0 && reduced_count(x, over.axes).is(1))) {
    return extreme(order > 0 ? Reducer::max : Reducer::min, elementwise(x, [](Expr v) { return abs(v); }),
                   over);
  }
  const Tensor wide = widen(x);
  if (order == 0) return cast(sum(cast(cast(x, DType::boolean), wide.dtype()), over), x.dtype());
  return elementwise(sum_of_powers(wide, order, over), [&](Expr total) {
    return cast(power(total, real(1 / order, total.dtype())), x.dtype());
  });
}

Tensors spread_and_mean(Tensor x, const Reduction& over, Expr correction, Spread spread) {
  const Moments found = moments(x, over.axes, over.keep);
  const Expr freedom = relu(cast(reduced_count(x, over.axes), DType::f64) - correction);
  const Tensor result = elementwise(found.squared_deviations, [&](Expr total) {
    const Expr variance = total / cast(freedom, total.dtype());
    return cast(spread == Spread::deviation ? sqrt(variance) : variance, x.dtype());
  });
  return {result, cast(found.mean, x.dtype())};
}

}  // namespace ingot
