// How a graph writes its state and its inputs.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

bool is_host_step(const Node& node);

// With what the node's blocks read.
std::vector<NodeId> all_operands_of(const Graph& graph, NodeId id);

// By NodeId, whether a node is, or depends on, a scatter that may change state or an input in place.
std::vector<bool> find_writes_and_dependents(const Graph& graph);

// What `x` is, apart from its shape.
Tensor before_reshaping(Tensor x);

// Where the element at `index` of a tensor of shape `from` lies, once that is reshaped.
Index reshaped_index(const Index& index, const Shape& from, const Shape& to);

// The scatters that lead from the target to its next value, the last first, if nothing else does.
std::optional<std::vector<NodeId>> scatters_of(const Mutation& mutation, Builder& builder);

}  // namespace ingot
