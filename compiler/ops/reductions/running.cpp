#include "compiler/ops/reductions/running.h"

#include "compiler/ops/composites/scan.h"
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

}  // namespace

Tensor running(Reducer reducer, Tensor x, int axis) { return cast(scan(reducer, widen(x), axis), x.dtype()); }

Tensor running_position(Reducer reducer, Tensor x, int axis) {
  return along(x, axis, [&](Tensor rows) { return row_positions(reducer, rows); });
}

Tensor running_log_sum_exp(Tensor x, int axis) {
  return cast(scan(Reducer::sum, widen(x), axis, Scan::Scale::logarithmic), x.dtype());
}

}  // namespace ingot
