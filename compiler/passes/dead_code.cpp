#include "compiler/passes/passes.h"

namespace ingot {
namespace {

// Binding a symbol checks its range, and a block may hold guards.
bool has_effect(const Node& node) {
  return node.is<prim::Guard>() || node.is<prim::Check>() || node.is<prim::Item>() || node.is<prim::Bind>() ||
         !blocks_of(node).empty();
}

void sweep(Graph& graph, Block& block, std::vector<bool>& is_live) {
  for (auto id = block.nodes.rbegin(); id != block.nodes.rend(); ++id) {
    Node& node = graph.nodes[*id];
    if (!is_live[*id] && !has_effect(node)) continue;
    is_live[*id] = true;
    for (const NodeId operand : operands_of(node)) is_live[operand] = true;
    for (Block* inner : blocks_of(node)) sweep(graph, *inner, is_live);
  }
  std::erase_if(block.nodes, [&](NodeId id) { return !is_live[id]; });
}

}  // namespace

void remove_dead_code(Graph& graph) {
  std::vector<bool> is_live(graph.nodes.size());
  for (const GraphInput& input : graph.inputs) is_live[input.node] = true;
  for (const GraphOutput& output : graph.outputs) {
    if (output.scalar.is_null()) is_live[output.node] = true;
  }
  for (const Mutation& mutation : graph.mutations) is_live[mutation.target] = is_live[mutation.value] = true;
  sweep(graph, graph.body, is_live);
}

}  // namespace ingot
