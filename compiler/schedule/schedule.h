// From a graph to a program: what is stored, in which layout, by which fused kernel, and where in memory.
#pragma once

#include "compiler/schedule/implementation.h"

namespace ingot {

struct ScheduleOptions {
  bool fuses = true;
  bool reuses_memory = true;  // Else each workspace buffer has a block of its own, for memory checkers.
  bool transposes = true;     // Strided loads go through a tile, rather than lane by lane.
  // Strides up to this cost only shuffles, so the elements of runs as short are computed apart.
  int interleaved = 0;
  int64_t small_kernel = 0, chain_cache = 0;  // As in Costs.
};

// Every composite has an implementation. The scheduler rewrites the graph as it works.
Program schedule(Graph graph, const ScheduleOptions& options = {});

}  // namespace ingot
