// Where a call waits for its last check, those that only look at inputs go before other work, in their order.
#include <algorithm>

#include "compiler/passes/passes.h"

namespace ingot {

void check_inputs_first(Graph& graph) {
  std::vector<NodeId>& order = graph.body.nodes;
  std::vector<bool> is_light(graph.nodes.size());
  auto last = order.begin();
  for (; last != order.end(); ++last) {
    const Node& node = graph[*last];
    const bool is_leaf = node.is<prim::Input>() || node.is<prim::Constant>() || node.is<prim::State>();
    is_light[*last] = (is_leaf || node.is<prim::Map>() || node.is<prim::Check>()) &&
                      std::ranges::all_of(operands_of(node), [&](NodeId id) { return is_light[id]; });
    const bool is_barrier = node.is<prim::Item>() || !blocks_of(node).empty();
    if (is_barrier || (node.is<prim::Check>() && !is_light[*last])) break;
  }
  std::vector<bool> is_early(graph.nodes.size());
  for (auto id = std::reverse_iterator(last); id != order.rend(); ++id) {
    const Node& node = graph[*id];
    // A check may rely on what is bound or guarded before it, which so far needs only sizes.
    if (node.is<prim::Check>() || node.is<prim::Bind>() || node.is<prim::Guard>() || node.is<prim::Input>())
      is_early[*id] = true;
    if (!is_early[*id]) continue;
    for (const NodeId operand : operands_of(node)) is_early[operand] = true;
  }
  const std::vector<NodeId> old_order(order.begin(), last);
  const auto rest =
      std::ranges::copy_if(old_order, order.begin(), [&](NodeId id) { return is_early[id]; }).out;
  std::ranges::copy_if(old_order, rest, [&](NodeId id) { return !is_early[id]; });
}

}  // namespace ingot
