// What lets a scatter change its target where it lies, so that it costs its own points and not the target's.
#pragma once

#include <set>

#include "compiler/schedule/copies.h"

namespace ingot {

// When each node runs, and until when its memory is needed.
class Timeline {
 public:
  Timeline(const Graph& graph, const Copies& copies);

  bool is_read_after(NodeId tensor, NodeId moment) const { return last_reads_[tensor] > times_[moment]; }

  // Whether the program may write to the tensor's memory, and needs its value no longer than `scatter` does.
  bool may_overwrite(NodeId tensor, NodeId scatter) const;

 private:
  const Graph& graph_;
  std::vector<size_t> times_, last_reads_;
  std::set<NodeId> updated_;
};

// Whether storing `part` of a tensor is likely to cost less than copying the `whole` of it.
bool is_small_part(const Shape& part, const Shape& whole);

// The tensor whose elements a copy only rearranges, if there is one.
std::optional<NodeId> source_of_copy(const Node& copy);

// Whether `expr`, of a scatter that changed its target's source in place, might read what another point
// writes.
bool has_conflict(const Graph& graph, const prim::Scatter& scatter, Expr expr);

// Where such conflicts are all that keeps a scatter from working in place, stores what it reads beforehand.
void read_before_scattering(Graph& graph, const Copies& copies);

}  // namespace ingot
