// The memory plan.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot {

// Lets workspace buffers whose lives do not overlap share memory, and adds the Allocate steps.
void plan_memory(Program& program);

// The arena's size, before its slots are padded.
Expr arena_bytes(const Program& program);

}  // namespace ingot
