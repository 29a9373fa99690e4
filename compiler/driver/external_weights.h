// With --weights external, all that depends on the state dict is computed when a model is created, by one
// more entry point that the library's hosts do not see.
#pragma once

#include <map>

#include "compiler/codegen/wrapper.h"

namespace ingot {

class ExternalWeights {
 public:
  // Takes over the work of `graph` that depends only on weights, and gives each result and each tensor of the
  // state dict its `prepared_at`. What several programs compute alike is stored once.
  void take_over(Graph& graph);

  const Graph& preparation() const { return graph_; }
  const codegen::PreparedWeights& layout() const { return layout_; }

 private:
  NodeId add(Node node);
  NodeId add_input(const Node& weight, const std::vector<std::string>& keys, const Bytes& example);
  NodeId add_computed(Node node, const std::map<NodeId, NodeId>& numbers);
  uint64_t offset_of(NodeId id);

  Graph graph_;
  codegen::PreparedWeights layout_;
  std::map<std::string, Bytes> examples_;  // By key.
  std::map<std::vector<std::string>, NodeId> inputs_;
  std::map<std::vector<uint32_t>, NodeId> maps_;
  std::map<NodeId, uint64_t> offsets_;
};

}  // namespace ingot
