// One stored tensor, scatter or check as a loop nest, before fusion.
#pragma once

#include "compiler/schedule/placement.h"

namespace ingot {

struct Nest {
  std::vector<Loop> loops;    // Outermost first. None has extent 1.
  std::vector<Loop> reduced;  // Inside them. `statement.combine` folds the value over these.
  Statement statement;
  bool is_reduction = false;
  bool is_serial = false;
  Expr independent_parts = 1;  // As in Kernel.
  bool may_transpose = false;
  Expr rows = {};    // If set, it wants Form::along_rows with this many rows.
  NodeId node = -1;  // What it computes.
  int next_level = 0;

  Exprs expressions() const;
  Exprs loads() const;

  // Replaces axes everywhere, renaming the reduced axes whose extents change.
  void substitute(Exprs from, Exprs to);

  // Makes loops[position] two loops, the inner one of `inner_extent`, which divides its extent.
  void split(size_t position, Expr inner_extent);

  // Splits a loop if needed so that the last few loops have `count` points in all, and returns how many they
  // are.
  std::optional<size_t> split_off_inner(Expr count);

  Loop new_loop(Expr extent) { return {axis(next_level++, extent), extent}; }
};

Exprs extents_of(std::span<const Loop> loops);
Exprs axes_of(std::span<const Loop> loops);

// The nests that compute a node: none if it is empty, and several for the parts of a concatenation.
std::vector<Nest> nests_of(const Graph& graph, NodeId id, const Placement& placement,
                           const ScheduleOptions& options);

// Splits loops until no subscript divides an axis, then merges those that are contiguous for every access.
void normalise_loops(Nest& nest);

// A nest for each element of runs of up to `longest`, if its vectors would otherwise hold only one run, or
// gather.
std::vector<Nest> split_short_runs(Nest nest, int longest);

// The nest cut along the loop that chooses between joined parts, or just the nest.
std::vector<Nest> split_joins(Nest nest);

}  // namespace ingot
