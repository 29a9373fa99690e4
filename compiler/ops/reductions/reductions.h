// Sums, extremes and norms over axes. Unless it says otherwise, a result has the input's type.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

struct Reduction {
  Axes axes;
  KeepDim keep = KeepDim::no;
};

Tensor sum(Tensor x, const Reduction& over);
Tensor sum_all(Tensor x);
Tensor mean(Tensor x, const Reduction& over);
Tensor log_sum_exp(Tensor x, const Reduction& over);
// Terms of exactly 1 stay out of the sum, so that a result near 0 keeps its digits. It may overflow.
Tensor unshifted_log_sum_exp(Tensor x, const Reduction& over);

// These refuse an empty axis. The position is as `arg_reduce` gives it.
Tensor extreme(Reducer reducer, Tensor x, const Reduction& over);
Tensor extreme_position(Reducer reducer, Tensor x, const Reduction& over);

Tensor sum_of_powers(Tensor x, double order, const Reduction& over);  // Of the magnitudes.
Tensor vector_norm(Tensor x, double order, const Reduction& over);

// The variance or the standard deviation, and then the mean. `correction`, a float64, lessens the count.
enum class Spread : uint8_t { variance, deviation };
Tensors spread_and_mean(Tensor x, const Reduction& over, Expr correction, Spread spread);

}  // namespace ingot
