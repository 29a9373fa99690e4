// Looks through maps, to see how their elements are computed.
#pragma once

#include <map>
#include <set>

#include "compiler/graph/graph.h"

namespace ingot {

class Expander {
 public:
  explicit Expander(const Graph& graph) : graph_(graph) {}

  // With the elements of maps written out, up to a limit on their number. Loads of no node stay as they are.
  Expr expand(Expr expr);

  bool has_expanded(NodeId id) const { return expanded_.contains(id); }

 private:
  const Graph& graph_;
  std::map<Expr, Expr, ExprOrder> elements_;
  std::set<NodeId> expanded_;
};

}  // namespace ingot
