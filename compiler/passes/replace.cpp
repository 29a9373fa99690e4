#include <utility>

#include "compiler/passes/passes.h"

namespace ingot {
namespace {

using Replace = std::function<std::optional<Tensor>(Tensor)>;

void rebuild(Builder& builder, Block& block, const Replace& replace) {
  for (const NodeId id : std::exchange(block.nodes, {})) {
    Node& node = builder.graph().nodes[id];
    for (Block* inner : blocks_of(node))
      builder.build_into(*inner, [&] { rebuild(builder, *inner, replace); });
    builder.set_origin(node.origin);
    // The node keeps its number, as a view of its replacement, so that its readers need no change.
    if (const auto equal = replace(builder.tensor(id)))
      node.primitive = prim::Map{equal->at(axes_of(node.shape))};
    builder.adopt(id);
  }
}

}  // namespace

void replace_nodes(Graph& graph, const Replace& replace) {
  Builder builder(graph);
  rebuild(builder, graph.body, replace);
}

}  // namespace ingot
