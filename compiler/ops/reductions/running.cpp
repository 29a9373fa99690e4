#include "compiler/ops/reductions/running.h"

#include "compiler/ops/composites/scan.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/tensors.h"

namespace ingot {

Tensor running(Reducer reducer, Tensor x, int axis) { return cast(scan(reducer, widen(x), axis), x.dtype()); }

Tensor running_position(Reducer reducer, Tensor x, int axis) {
  if (x.rank() == 0) return zeros(x.builder(), {}, DType::i64);
  const Tensor extremes = running(reducer, x, axis);
  const Tensor records = x.builder().map(x.shape(), [&](const Index& i) {
    return choose(x.at(i) == extremes.at(i) || is_nan(x.at(i)), i[axis], 0);
  });
  return running(Reducer::max, records, axis);
}

Tensor running_log_sum_exp(Tensor x, int axis) {
  return cast(scan(Reducer::sum, widen(x), axis, Scan::Scale::logarithmic), x.dtype());
}

}  // namespace ingot
