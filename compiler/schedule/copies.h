// Wherever a tensor must be in memory in a certain way, the scheduler first puts a copy. Producers then fuse
// into the copy, or placement finds that the memory is right as it is and the copy costs nothing.
#pragma once

#include <map>

#include "compiler/schedule/schedule.h"

namespace ingot {

struct Copy {
  enum class Role : uint8_t {
    operand,         // For a hand-written kernel or a host read, as `demand` says.
    scatter_target,  // For the scatter `partner` to change in place.
    output,          // Fills output `position`.
    first_value,     // Fills the placeholder `partner`.
    next_value,      // Holds what `partner` will become, while others still read the old value.
    update,          // Overwrites the input, state or carried value `partner`.
  };
  Role role;
  Demand demand = {};
  NodeId partner = -1;
  int position = 0;
};

using Copies = std::map<NodeId, Copy>;

Copies insert_copies(Graph& graph);

// For each node, the maps that were substituted straight into it, looking through views.
using InlinedMaps = std::vector<std::vector<NodeId>>;

// Substitutes maps into their readers, where that is cheaper than storing them, and drops them from the
// graph.
InlinedMaps inline_maps(Graph& graph, const Copies& copies, const ScheduleOptions& options);

}  // namespace ingot
