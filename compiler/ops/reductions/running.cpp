#include "compiler/ops/reductions/running.h"

#include "compiler/ops/composites/scan.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Applies `function`, which works along the last axis, along `axis`.
Tensor along(Tensor x, int axis, const std::function<Tensor(Tensor)>& function) {
  if (x.rank() == 0) return reshape(function(unsqueeze(x, 0)), {});
  return move_axis(function(move_axis(x, axis, x.rank() - 1)), x.rank() - 1, axis);
}

Tensor row_folds(Reducer reducer, Tensor x) { return cast(scan(reducer, widen(x)), x.dtype()); }

Tensor row_positions(Reducer reducer, Tensor x) {
  const Tensor extremes = row_folds(reducer, x);
  return row_folds(Reducer::max, x.builder().map(x.shape(), [&](const Index& i) {
    return choose(x.at(i) == extremes.at(i) || is_nan(x.at(i)), i.back(), 0);
  }));
}

// No one shift keeps every prefix's exponentials in range, so this joins spans of doubling length instead.
Tensor row_log_sum_exp(Tensor x) {
  const Expr length = cast(max(x.size(-1), 1), DType::f64);
  const Expr rounds = cast(apply(Op::ceil, {apply(Op::log2, {length})}), DType::index);
  const auto join_spans = [&](Expr round, const Tensors& spans) {
    const Expr span =
        cast(apply(Op::shift_left, {integer(1, DType::i64), cast(round, DType::i64)}), DType::index);
    return Tensors{x.builder().map(x.shape(), [&](const Index& i) {
      const Expr earlier = spans[0].at(with(i, x.rank() - 1, relu(i.back() - span)));
      return choose(i.back() >= span, log_add_exp(earlier, spans[0].at(i)), spans[0].at(i));
    })};
  };
  return cast(repeat_steps(rounds, {widen(x)}, join_spans)[0], x.dtype());
}

}  // namespace

Tensor running(Reducer reducer, Tensor x, int axis) { return cast(scan(reducer, widen(x), axis), x.dtype()); }

Tensor running_position(Reducer reducer, Tensor x, int axis) {
  return along(x, axis, [&](Tensor rows) { return row_positions(reducer, rows); });
}

Tensor running_log_sum_exp(Tensor x, int axis) { return along(x, axis, row_log_sum_exp); }

}  // namespace ingot
