// The work that depends only on weights, of all of a library's programs, as one graph. Its results are the
// start of the library's weights. The compiler runs it or, for external weights, the library does when a
// model is created.
#pragma once

#include <map>

#include "compiler/codegen/wrapper.h"
#include "compiler/support/hash.h"

namespace ingot {

class SharedPreparation {
 public:
  explicit SharedPreparation(bool is_external) : is_external_(is_external) {}

  // Takes over the work of `graph` that depends only on weights, and gives each result and each external
  // weight its `prepared_at`. What is computed alike from equal weights is computed and stored once.
  void take_over(Graph& graph);

  const Graph& graph() const { return graph_; }
  const codegen::PreparedWeights& layout() const { return layout_; }
  // The data of the graph's inputs, unless they are external.
  const std::vector<Bytes>& arguments() const { return arguments_; }

 private:
  using Identity = std::vector<int64_t>;  // Equal for nodes with equal values.

  NodeId add(Node node);
  NodeId add_input(const Node& weight, const std::string& name);
  NodeId add_external(const Node& weight, const std::vector<std::string>& keys, const Bytes& example);
  NodeId add_constant(const Node& weight);
  NodeId add_computed(Node node, const std::map<NodeId, NodeId>& numbers);
  uint64_t offset_of(NodeId id);

  bool is_external_;
  Graph graph_;
  codegen::PreparedWeights layout_;
  std::vector<Bytes> arguments_;
  ContentNumbers contents_;
  std::map<std::string, size_t> examples_;  // The content of each key.
  std::map<std::vector<std::string>, NodeId> externals_;
  std::map<Identity, NodeId> nodes_;
  std::map<NodeId, uint64_t> offsets_;
};

}  // namespace ingot
