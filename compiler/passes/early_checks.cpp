// A call that fails before it has written anything leaves its state as it was, so checks go before writes.
#include <algorithm>

#include "compiler/passes/passes.h"

namespace ingot {
namespace {

bool is_host_step(const Node& node) {
  return node.is<prim::Item>() || node.is<prim::Bind>() || node.is<prim::Guard>() || !blocks_of(node).empty();
}

// With what the node's blocks read.
std::vector<NodeId> all_operands_of(const Graph& graph, NodeId id) {
  std::vector<NodeId> all;
  for (const NodeId each : all_nodes(graph, {{id}, {}}))
    std::ranges::copy(operands_of(graph[each]), std::back_inserter(all));
  return all;
}

// By NodeId, whether a node is, or depends on, a scatter that may change state or an input in place.
std::vector<bool> find_writes_and_dependents(const Graph& graph) {
  std::vector<bool> is_callers(graph.nodes.size());
  std::vector<bool> follows_write(graph.nodes.size());
  for (const Mutation& mutation : graph.mutations) is_callers[mutation.target] = true;
  for (const NodeId id : graph.body.nodes) {
    const std::vector<NodeId> operands = all_operands_of(graph, id);
    const auto* scatter = graph[id].as<prim::Scatter>();
    if (is_view(graph[id]) && is_callers[operands[0]]) is_callers[id] = true;
    follows_write[id] = (scatter != nullptr && is_callers[scatter->target]) ||
                        std::ranges::any_of(operands, [&](NodeId operand) { return follows_write[operand]; });
  }
  return follows_write;
}

}  // namespace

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
