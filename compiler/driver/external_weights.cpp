#include "compiler/driver/external_weights.h"

#include "compiler/passes/passes.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

Expr renumbered(Expr expr, const std::map<NodeId, NodeId>& numbers) {
  return rewrite_upward(expr, [&](Expr part) {
    if (part.op() == Op::axis) return axis(part.level(), renumbered(part.extent(), numbers));
    if (part.op() != Op::load) return part;
    return load(numbers.at(part.source()), part.dtype(), part.subscripts(), part.mask());
  });
}

}  // namespace

NodeId ExternalWeights::add(Node node) {
  graph_.nodes.push_back(std::move(node));
  return graph_.body.nodes.emplace_back(static_cast<NodeId>(graph_.nodes.size() - 1));
}

NodeId ExternalWeights::add_input(const Node& weight, const std::vector<std::string>& keys,
                                  const Bytes& example) {
  for (const std::string& key : keys) {
    const Bytes& first = examples_.try_emplace(key, example).first->second;
    if (first.data() != example.data() && first.view() != example.view()) {
      throw UserError(
          "the programs have different weights called '{}', which one state dict cannot tell apart", key);
    }
  }
  const auto [known, is_new] = inputs_.try_emplace(keys);
  if (!is_new && same(graph_[known->second].shape, weight.shape) &&
      graph_[known->second].dtype == weight.dtype) {
    return known->second;
  }
  known->second =
      add({prim::Input{static_cast<int>(graph_.inputs.size())}, weight.shape, weight.dtype, weight.origin});
  graph_.inputs.push_back({keys[0], known->second, {}});
  layout_.inputs.push_back({keys, weight.dtype, weight.shape});
  return known->second;
}

NodeId ExternalWeights::add_computed(Node node, const std::map<NodeId, NodeId>& numbers) {
  transform_expressions(node, [&](Expr expr) { return renumbered(expr, numbers); });
  for (NodeId* operand : whole_operands_of(node)) *operand = numbers.at(*operand);
  const auto* map = node.as<prim::Map>();
  if (map == nullptr) return add(std::move(node));
  std::vector<uint32_t> key{map->value.id(), map->is_stored ? 1U : 0U};
  for (const Expr size : node.shape) key.push_back(size.id());
  const auto [known, is_new] = maps_.try_emplace(key);
  if (is_new) known->second = add(std::move(node));
  return known->second;
}

uint64_t ExternalWeights::offset_of(NodeId id) {
  const auto [known, is_new] = offsets_.try_emplace(id, layout_.bytes);
  if (is_new) {
    const Node& node = graph_[id];
    graph_.outputs.push_back({fmt::format("weight_{}", graph_.outputs.size()), id});
    layout_.output_offsets.push_back(layout_.bytes);
    layout_.bytes += (product(node.shape).as_int().value() * byte_size(node.dtype) + 63) / 64 * 64;
  }
  return known->second;
}

void ExternalWeights::take_over(Graph& graph) {
  const Preparation preparation = split_off_preparation(graph);
  std::map<NodeId, NodeId> numbers;
  for (const NodeId id : preparation.graph.body.nodes) {
    if (!preparation.graph[id].is<prim::Input>()) {
      numbers[id] = add_computed(preparation.graph[id], numbers);
      continue;
    }
    const auto& constant = std::get<prim::Constant>(graph[id].primitive);
    numbers[id] = constant.keys.empty() ? add(graph[id]) : add_input(graph[id], constant.keys, constant.data);
  }
  for (const NodeId id : preparation.results) {
    std::get<prim::Constant>(graph.nodes[id].primitive).prepared_at = offset_of(numbers.at(id));
  }
  for (const NodeId id : all_nodes(graph, graph.body)) {
    Node& node = graph.nodes[id];
    if (auto* constant = std::get_if<prim::Constant>(&node.primitive); constant && !constant->keys.empty()) {
      constant->prepared_at = offset_of(add_input(node, constant->keys, constant->data));
    } else if (auto* state = std::get_if<prim::State>(&node.primitive); state && !state->keys.empty()) {
      state->prepared_at = offset_of(add_input(node, state->keys, state->initial));
    }
  }
}

}  // namespace ingot
