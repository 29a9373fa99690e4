// Positions and counts (int64) whose number depends on the data.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// A row of subscripts for each element that is not zero, in row-major order.
Tensor nonzero(Tensor x);
Tensor first_nonzero(Tensor x, Expr size, Expr fill);  // Cut or filled to `size` rows.

// Each position k, `counts[k]` times. A stated `length` is checked, and spares a size from data.
Tensor repeated_positions(Tensor counts, std::optional<Expr> length = {});

// How many of `count` events fall into each bin. `event` gives an event's bin, and whether it counts.
Tensor tally(Builder& builder, Expr count, Expr bins,
             const std::function<std::pair<Expr, Expr>(Expr)>& event);

// How often each integer from 0 up occurs in a vector, or the sum of its weights, in at least `fewest` bins.
Tensor bincount(Tensor values, std::optional<Tensor> weights, Expr fewest);

}  // namespace ingot
