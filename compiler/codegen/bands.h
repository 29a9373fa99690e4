// How small the bands may be that the runtime cuts independent rows into. See runtime/bands.cpp.
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/schedule/program.h"
#include "compiler/support/machine.h"

namespace ingot::codegen {

// As rt::Entry::band_bytes. Work is taken to grow as the inputs do, from what it is at the example's sizes.
int64_t band_bytes(const Graph& graph, const Program& program, const Costs& costs);

}  // namespace ingot::codegen
