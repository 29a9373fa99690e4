// Products in groups whose sizes are data, as in a mixture of experts.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Each operand is a matrix or a stack with one for each group. `ends` says where each group ends: among the
// rows or columns of the lone matrix, or along the inner axis of two. Two stacks need none.
Tensor grouped_product(Tensor left, Tensor right, std::optional<Tensor> ends);

}  // namespace ingot
