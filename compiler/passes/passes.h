// Graph-to-graph passes.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Drops what no output, mutation, guard or check needs.
void remove_dead_code(Graph& graph);

// Offers each tensor, in order, to `replace`, which may build an equal one to stand in its place.
void replace_nodes(Graph& graph, const std::function<std::optional<Tensor>(Tensor)>& replace);

// Up to this many elements, work on weights is done ahead even if its result is larger than they are.
constexpr int64_t small_table = 1 << 16;

// By NodeId, whether a node depends on nothing but constants.
std::vector<bool> find_static_nodes(const Graph& graph);
// Those of them that no call would compute, once the preparation is split off.
std::vector<bool> find_prepared_nodes(const Graph& graph);

// Moves guards and checks above the writes to state and inputs that they do not depend on.
void check_before_writing(Graph& graph);

// Has the other checks undo the writes before they refuse.
void undo_before_refusing(Graph& graph);

// Lays out the caches of a library's graphs so that they can take memory as they fill, if they have that many
// bytes.
void page_caches(const std::vector<Graph*>& graphs, int64_t least_bytes);

// Makes one Attention of two products around a softmax.
void recognise_attention(Graph& graph);

// Gives attention each key and value head once, where the model repeats them.
void share_repeated_heads(Graph& graph);

// Computes nothing but attention for the positions of a batch that a mask hides from every output.
void skip_padding(Graph& graph);

// Makes one product of those that multiply the same matrix with different weights.
void join_sibling_products(Graph& graph);

// Replaces the weights of linear layers and embeddings by their nearest in `bits`, with a scale for each
// group.
constexpr int64_t quantised_group = 32;
void quantise_weights(Graph& graph, int bits);

// Stores in 4 bits the bytes that need no more, where no kernel has packed them.
void pack_small_codes(Graph& graph);

// Moves the checks that read only inputs before all other work.
void check_inputs_first(Graph& graph);

// The work that depends only on weights, as a program of its own.
struct Preparation {
  Graph graph;
  std::vector<Bytes> arguments;  // For each of its inputs.
  std::vector<NodeId> results;   // For each of its outputs: a Constant of the main graph, still without data.
};
Preparation split_off_preparation(Graph& graph);

}  // namespace ingot
