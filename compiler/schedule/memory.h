// The memory plan.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot {

// Places the workspace buffers, and adds the Allocate steps. If it `reuses` memory, buffers whose lives do
// not overlap share it.
void plan_memory(Program& program, bool reuses);

// The arena's size, before its slots are padded.
Expr arena_bytes(const Program& program);

}  // namespace ingot
