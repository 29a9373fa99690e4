// The graph as text, for --emit-source and for tests.
#include <fmt/core.h>

#include <array>

#include "compiler/graph/operation.h"
#include "compiler/support/text.h"

namespace ingot {
namespace {

std::string listed(const Exprs& list) {
  std::string text;
  for (const Expr each : list) text += (text.empty() ? "" : ", ") + to_string(each);
  return text;
}

std::string listed(const std::vector<NodeId>& list) {
  std::string text;
  for (const NodeId id : list) text += fmt::format("{}t{}", text.empty() ? "" : ", ", id);
  return text;
}

std::string defined_by(const Node& node, NodeId id) {
  if (const auto* item = node.as<prim::Item>()) return item->symbol.name() + " = ";
  if (const auto* bind = node.as<prim::Bind>()) return bind->symbol.name() + " = ";
  if (const auto* cond = node.as<prim::Cond>()) return listed(cond->results) + " = ";
  if (const auto* loop = node.as<prim::While>()) {
    return fmt::format("{} (counting {}, carrying {}) = ", listed(loop->results), loop->turn.name(),
                       listed(loop->carried));
  }
  if (node.is<prim::Guard>() || node.is<prim::Check>()) return "";
  return fmt::format("t{}: {}[{}] = ", id, name_of(node.dtype), listed(node.shape));
}

// The primitive's name, with what it holds besides operands and expressions.
std::string described(const Node& node) {
  if (const auto* composite = node.as<prim::Composite>()) {
    const std::string attributes = without_controls(composite->operation->attributes());
    return fmt::format("{}{}{}", composite->implementation == nullptr ? "" : "lowered ",
                       composite->operation->name(), attributes.empty() ? "" : "<" + attributes + ">");
  }
  if (const auto* result = node.as<prim::Result>()) return fmt::format("result<{}>", result->position);
  if (const auto* map = node.as<prim::Map>(); map && map->is_stored) return "map<stored>";
  if (const auto* reduce = node.as<prim::Reduce>())
    return fmt::format("reduce<{}>", name_of(reduce->reducer));
  if (const auto* scatter = node.as<prim::Scatter>()) {
    return fmt::format("scatter<{}{}>", scatter->combine ? name_of(*scatter->combine) : "assign",
                       scatter->is_unique ? " unique" : "");
  }
  static constexpr auto names = std::to_array<std::string_view>(
      {"input", "constant", "state", "map", "reduce", "scatter", "composite", "result", "placeholder", "item",
       "bind", "guard", "check", "cond", "while"});
  static_assert(names.size() == std::variant_size_v<Primitive>);
  return std::string(names.at(node.primitive.index()));
}

void print_block(const Graph& graph, const Block& block, int depth, std::string& text) {
  for (const NodeId id : block.nodes) {
    const Node& node = graph[id];
    text +=
        fmt::format("{:{}}{}{}({}; {})  # {}\n", "", 2 * depth, defined_by(node, id), described(node),
                    listed(whole_operands_of(node)), listed(expressions_of(node)), node.origin->operation);
    for (const Block* inner : blocks_of(node)) {
      print_block(graph, *inner, depth + 1, text);
      text += fmt::format("{:{}}  yield {}\n", "", 2 * depth, listed(inner->results));
    }
  }
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string text;
  print_block(graph, graph.body, 0, text);
  for (const Mutation& mutation : graph.mutations) {
    text += fmt::format("t{} becomes t{}\n", mutation.target, mutation.value);
  }
  for (const GraphOutput& output : graph.outputs) {
    text += output.scalar.is_null() ? fmt::format("output t{}\n", output.node)
                                    : fmt::format("output {}\n", to_string(output.scalar));
  }
  return text;
}

}  // namespace ingot
