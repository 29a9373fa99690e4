// Graph-to-graph passes.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Drops what no output, mutation, guard or check needs.
void remove_dead_code(Graph& graph);

// Offers each tensor, in order, to `replace`, which may build an equal one to stand in its place.
void replace_nodes(Graph& graph, const std::function<std::optional<Tensor>(Tensor)>& replace);

// By NodeId, whether a node depends on nothing but constants.
std::vector<bool> find_static_nodes(const Graph& graph);

// Moves guards and checks above the writes to state and inputs that they do not depend on.
void check_before_writing(Graph& graph);

// Makes one Attention of two products around a softmax.
void recognise_attention(Graph& graph);

// Gives attention each key and value head once, where the model repeats them.
void share_repeated_heads(Graph& graph);

// Leaves only the matrix products, convolutions and attentions that kernels/cpu/library.h can run, with their
// weights packed. The others become maps and reductions.
void lower_for_cpu(Graph& graph);

// After that, makes lookups in a matrix that is also packed read the packed form, so that it is stored once.
void read_tied_weights_packed(Graph& graph);

// Makes one product of those that multiply the same matrix with different weights.
void join_sibling_products(Graph& graph);

// `lower_for_cpu` for the kernels of compiler/codegen/cuda.
void lower_for_cuda(Graph& graph);

// The work that depends only on weights, as a program of its own.
struct Preparation {
  Graph graph;
  std::vector<Bytes> arguments;  // For each of its inputs.
  std::vector<NodeId> results;   // For each of its outputs: a Constant of the main graph, still without data.
};
Preparation split_off_preparation(Graph& graph);

}  // namespace ingot
