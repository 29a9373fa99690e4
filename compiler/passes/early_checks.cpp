// A call that fails before it has written anything leaves its state as it was, so checks go before writes.
#include <algorithm>

#include "compiler/passes/passes.h"
#include "compiler/passes/writes.h"

namespace ingot {

void check_before_writing(Graph& graph) {
  const std::vector<bool> follows_write = find_writes_and_dependents(graph);
  std::vector<NodeId>& order = graph.body.nodes;
  const auto first = std::ranges::find_if(order, [&](NodeId id) { return follows_write[id]; });
  // Whatever comes after a step that must stay may rely on what that step binds or guards.
  const auto last = std::find_if(first, order.end(),
                                 [&](NodeId id) { return follows_write[id] && is_host_step(graph[id]); });

  std::vector<bool> is_early(graph.nodes.size());
  for (auto id = std::reverse_iterator(last); id != std::reverse_iterator(first); ++id) {
    if (!follows_write[*id] && (is_host_step(graph[*id]) || graph[*id].is<prim::Check>()))
      is_early[*id] = true;
    if (!is_early[*id]) continue;
    for (const NodeId operand : all_operands_of(graph, *id)) is_early[operand] = true;
  }
  const std::vector<NodeId> old_order(first, last);
  const auto rest = std::ranges::copy_if(old_order, first, [&](NodeId id) { return is_early[id]; }).out;
  std::ranges::copy_if(old_order, rest, [&](NodeId id) { return !is_early[id]; });
}

}  // namespace ingot
