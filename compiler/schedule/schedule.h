// From a graph to a program: what is stored, in which layout, by which fused kernel, and where in memory.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot {

// What a hand-written kernel needs of an operand's layout.
struct Demand {
  std::optional<int> innermost_axis = {};  // This axis has stride 1.
  bool is_dense = false;                   // No gaps, with the other axes in row-major order.

  // Either may be null. They judge a view that exists; a copy is made as the fields above say.
  using Test = bool (*)(const Operand& view, DType type);
  Test only_if = nullptr;
  Test also_accepts = nullptr;

  bool operator==(const Demand&) const = default;
};

// What the scheduler must know of a back end.
struct Target {
  bool fuses = true;
  bool reuses_memory = true;    // Else each workspace buffer has a block of its own, for memory checkers.
  bool has_epilogues = true;    // Matrix products and convolutions can run pointwise code on their results.
  bool has_row_buffers = true;  // Else what a row needs twice goes through the workspace.
  bool splits_joins = true;     // A concatenation becomes a loop for each part, rather than masks.
  bool transposes = true;       // Strided loads go through a tile, rather than lane by lane.
  int cheap_cost = 8;           // Work up to this (see cost_of) is repeated rather than stored,
  int cheap_loads = 2;          // if it reads no more tensors than this.
  std::function<Demand(const Node& call, int operand)> demand;
};

Target cpu_target();

// The graph holds only primitives that the target has. The scheduler rewrites it as it works.
Program schedule(Graph graph, const Target& target);

}  // namespace ingot
