#include "compiler/driver/shared_preparation.h"

#include "compiler/driver/library.h"
#include "compiler/passes/passes.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace ingot {
namespace {

Expr renumbered(Expr expr, const std::map<NodeId, NodeId>& numbers) {
  return rewrite_upward(expr, [&](Expr part) {
    if (part.op() == Op::axis) return axis(part.level(), renumbered(part.extent(), numbers));
    if (part.op() != Op::load) return part;
    return load(numbers.at(part.source()), part.dtype(), part.subscripts(), part.mask());
  });
}

// What a computation holds besides expressions and operands, for the kinds that weights go through. The
// bindings name every field, so that a new one cannot be overlooked.
std::optional<std::vector<int64_t>> attributes_of(const Node& node) {
  using Numbers = std::vector<int64_t>;
  if (const auto* map = node.as<prim::Map>()) {
    const auto& [value, is_stored] = *map;
    return Numbers{is_stored ? 1 : 0};
  }
  if (const auto* reduce = node.as<prim::Reduce>()) {
    const auto& [reducer, extents, value] = *reduce;
    return Numbers{static_cast<int64_t>(reducer)};
  }
  if (const auto* composite = node.as<prim::Composite>(); composite && composite->further_results.empty()) {
    const std::string text =
        fmt::format("{} {}", composite->operation->name(), composite->operation->attributes());
    return Numbers(text.begin(), text.end());
  }
  return std::nullopt;
}

std::vector<int64_t> identity_of(const Node& node, const std::vector<int64_t>& attributes) {
  std::vector<int64_t> identity{static_cast<int64_t>(node.primitive.index()),
                                static_cast<int64_t>(node.dtype), std::ssize(attributes)};
  identity.insert(identity.end(), attributes.begin(), attributes.end());
  for (const Exprs& list : {node.shape, expressions_of(node)}) {
    identity.push_back(std::ssize(list));
    for (const Expr expr : list) identity.push_back(expr.id());
  }
  for (const NodeId operand : whole_operands_of(node)) identity.push_back(operand);
  return identity;
}

}  // namespace

NodeId SharedPreparation::add(Node node) {
  graph_.nodes.push_back(std::move(node));
  return graph_.body.nodes.emplace_back(static_cast<NodeId>(graph_.nodes.size() - 1));
}

NodeId SharedPreparation::add_input(const Node& weight, const std::string& name) {
  const NodeId id =
      add({prim::Input{static_cast<int>(graph_.inputs.size())}, weight.shape, weight.dtype, weight.origin});
  graph_.inputs.push_back({name, id, {}});
  return id;
}

NodeId SharedPreparation::add_external(const Node& weight, const std::vector<std::string>& keys,
                                       const Bytes& example) {
  const size_t content = contents_.number_of(example);
  for (const std::string& key : keys) {
    if (examples_.try_emplace(key, content).first->second != content) {
      throw UserError(
          "the programs have different weights called '{}', which one state dict cannot tell apart", key);
    }
  }
  const auto [known, is_new] = externals_.try_emplace(keys);
  if (!is_new && same(graph_[known->second].shape, weight.shape) &&
      graph_[known->second].dtype == weight.dtype) {
    return known->second;
  }
  layout_.inputs.push_back({keys, weight.dtype, weight.shape});
  return known->second = add_input(weight, without_controls(keys[0]));
}

NodeId SharedPreparation::add_constant(const Node& weight) {
  const auto& constant = std::get<prim::Constant>(weight.primitive);
  if (!constant.keys.empty()) return add_external(weight, constant.keys, constant.data);
  const auto content = static_cast<int64_t>(contents_.number_of(constant.data));
  const auto [known, is_new] = nodes_.try_emplace(identity_of(weight, {content}));
  if (!is_new) return known->second;
  if (is_external_) return known->second = add(weight);
  // An input is read where the archive has it, and a constant would be copied.
  arguments_.push_back(constant.data);
  return known->second = add_input(weight, constant.name);
}

NodeId SharedPreparation::add_computed(Node node, const std::map<NodeId, NodeId>& numbers) {
  transform_expressions(node, [&](Expr expr) { return renumbered(expr, numbers); });
  for (NodeId* operand : whole_operands_of(node)) *operand = numbers.at(*operand);
  const auto attributes = attributes_of(node);
  if (!attributes) return add(std::move(node));
  const auto [known, is_new] = nodes_.try_emplace(identity_of(node, *attributes));
  if (is_new) known->second = add(std::move(node));
  return known->second;
}

uint64_t SharedPreparation::offset_of(NodeId id) {
  const auto [known, is_new] = offsets_.try_emplace(id, layout_.bytes);
  if (is_new) {
    graph_.outputs.push_back({fmt::format("weight_{}", graph_.outputs.size()), id});
    layout_.output_offsets.push_back(layout_.bytes);
    layout_.bytes = aligned_for_weights(layout_.bytes + bytes_of(graph_[id]));
  }
  return known->second;
}

void SharedPreparation::take_over(Graph& graph) {
  for (const Node& node : graph.nodes) {  // The dead ones too.
    if (const auto* constant = node.as<prim::Constant>())
      layout_.state_dict.insert(constant->keys.begin(), constant->keys.end());
    if (const auto* state = node.as<prim::State>())
      layout_.state_dict.insert(state->keys.begin(), state->keys.end());
  }
  const Preparation preparation = split_off_preparation(graph);
  std::map<NodeId, NodeId> numbers;
  for (const NodeId id : preparation.graph.body.nodes) {
    const Node& node = preparation.graph[id];
    numbers[id] = node.is<prim::Input>() ? add_constant(graph[id]) : add_computed(node, numbers);
  }
  for (const NodeId id : preparation.results) {
    std::get<prim::Constant>(graph.nodes[id].primitive).prepared_at = offset_of(numbers.at(id));
  }
  for (const NodeId id : all_nodes(graph, graph.body)) {
    Node& node = graph.nodes[id];
    if (auto* constant = std::get_if<prim::Constant>(&node.primitive); constant && !constant->keys.empty()) {
      constant->prepared_at = offset_of(add_external(node, constant->keys, constant->data));
    } else if (auto* state = std::get_if<prim::State>(&node.primitive); state && !state->keys.empty()) {
      state->prepared_at = offset_of(add_external(node, state->keys, state->initial));
    }
  }
}

}  // namespace ingot
