// How small the bands may be that the runtime cuts independent rows into. See runtime/bands.cpp.
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/schedule/program.h"
#include "compiler/support/machine.h"

namespace ingot::codegen {

// As in rt::Entry.
struct SmallestBand {
  int64_t bytes = 0, rows = 0;
};

// Work is taken to grow as the inputs do, from what it is at the example's sizes.
SmallestBand smallest_band(const Graph& graph, const Program& program, const Costs& costs);

}  // namespace ingot::codegen
