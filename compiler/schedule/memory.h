// The memory plan.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot {

// Places the workspace buffers, and adds the Allocate steps. If it `reuses` memory, buffers whose lives do
// not overlap share it.
void plan_memory(Program& program, bool reuses);

// The bytes of workspace that come into use at a step, and that fall out of use after it.
struct WorkspaceChange {
  Expr taken = 0, freed = 0;
};

// For each Launch and LibraryCall, in order. Buffers whose sizes depend on data are left out.
std::vector<WorkspaceChange> workspace_changes(const Program& program);

// The arena's size, before its slots are padded.
Expr arena_bytes(const Program& program);

}  // namespace ingot
