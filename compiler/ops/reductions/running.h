// Inclusive running folds along an axis. Rank 0 counts as one element along axis 0.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

Tensor running(Reducer reducer, Tensor x, int axis);
Tensor running_position(Reducer reducer, Tensor x, int axis);  // The last so far that holds the extreme.
Tensor running_log_sum_exp(Tensor x, int axis);

}  // namespace ingot
