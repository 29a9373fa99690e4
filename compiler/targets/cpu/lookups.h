// Where a fold goes through rows of a table that data picks, the hardware cannot foresee them.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot::codegen::cpu {

// The buffers and offsets to prefetch in each step of the stage's innermost loop.
std::vector<std::pair<BufferId, Expr>> rows_looked_up_later(const Kernel& kernel, const Stage& stage,
                                                            Expr lane_axis);

}  // namespace ingot::codegen::cpu
