// Lets a kernel read keys and values where they lie, when each row of the batch has its own place in memory.
#pragma once

#include "compiler/ops/composites/attention.h"

namespace ingot::codegen {

// The problem's node. If it gathers both keys and values by batch, those operands become views that are the
// same for each batch, and two last operands, int64 [batch], say by how many elements to move them. Their
// rows are dense, and start at multiples of `alignment` elements.
prim::Composite with_batch_offsets(AttentionProblem problem, int64_t alignment);

}  // namespace ingot::codegen
