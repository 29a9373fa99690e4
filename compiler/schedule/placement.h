// Gives each stored tensor a buffer and a layout, and finds the copies that need not be made.
#pragma once

#include <set>

#include "compiler/schedule/copies.h"

namespace ingot {

struct Placement {
  std::vector<Buffer> buffers;
  std::map<NodeId, Operand> places;
  std::map<NodeId, std::vector<Operand>> further_results;  // Of each composite.
  std::map<NodeId, std::vector<int>> orders;  // Of the axes of each computed tensor, outermost first.
  std::set<NodeId> free_copies;               // These share their source's memory.

  Expr offset_of(NodeId id, std::span<const Expr> subscripts) const;

  // `expr` with its loads of tensors turned into loads of buffers.
  Expr flattened(Expr expr) const;
};

Placement place_tensors(const Graph& graph, const Copies& copies);

}  // namespace ingot
