#include "compiler/passes/writes.h"

#include <algorithm>

#include "compiler/graph/compose.h"

namespace ingot {

bool is_host_step(const Node& node) {
  return node.is<prim::Item>() || node.is<prim::Bind>() || node.is<prim::Guard>() || !blocks_of(node).empty();
}

std::vector<NodeId> all_operands_of(const Graph& graph, NodeId id) {
  std::vector<NodeId> all;
  for (const NodeId each : all_nodes(graph, {{id}, {}}))
    std::ranges::copy(operands_of(graph[each]), std::back_inserter(all));
  return all;
}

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

Tensor before_reshaping(Tensor x) {
  const Tensor base = base_of(x);
  const Index axes = axes_of(x.shape());
  const auto index = index_in(base, x, axes);
  const bool is_same = index && same(x.numel(), base.numel()) &&
                       same(flatten_index(*index, base.shape()), flatten_index(axes, x.shape()));
  return is_same ? base : x;
}

Index reshaped_index(const Index& index, const Shape& from, const Shape& to) {
  return same(from, to) ? index : unflatten_index(flatten_index(index, from), to);
}

std::optional<std::vector<NodeId>> scatters_of(const Mutation& mutation, Builder& builder) {
  std::vector<NodeId> scatters;
  Tensor x = before_reshaping(builder.tensor(mutation.value));
  while (const auto* scatter = x.node().as<prim::Scatter>()) {
    scatters.push_back(x.id());
    x = before_reshaping(builder.tensor(scatter->target));
  }
  return x.id() == mutation.target ? std::optional(scatters) : std::nullopt;
}

}  // namespace ingot
