#include "compiler/graph/graph.h"

#include <algorithm>
#include <array>

#include "compiler/support/error.h"

namespace ingot {
namespace {

template <class T, class AnyNode>
auto* held(AnyNode& node) {
  return std::get_if<T>(&node.primitive);
}

// Calls `use` on each `Item` among the fields, which may be lists of them.
template <class Item, class Use, class... Fields>
void each_of(const Use& use, Fields&... fields) {
  const auto open = [&]<class Field>(Field& field) {
    if constexpr (std::same_as<std::remove_const_t<Field>, Item>) {
      use(field);
    } else {
      for (auto& item : field) use(item);
    }
  };
  (open(fields), ...);
}

template <class AnyNode, class Use>
void each_expression(AnyNode& node, const Use& use) {
  if (auto* p = held<prim::Map>(node)) use(p->value);
  if (auto* p = held<prim::Reduce>(node)) each_of<Expr>(use, p->extents, p->value);
  if (auto* p = held<prim::Scatter>(node)) each_of<Expr>(use, p->domain, p->index, p->value, p->mask);
  if (auto* p = held<prim::Composite>(node)) each_of<Expr>(use, p->scalars);
  if (auto* p = held<prim::Bind>(node)) use(p->value);
  if (auto* p = held<prim::Guard>(node)) each_of<Expr>(use, p->condition, p->message.values);
  if (auto* p = held<prim::Check>(node)) each_of<Expr>(use, p->domain, p->condition, p->message.values);
  if (auto* p = held<prim::Check>(node); p && !p->shown.is_null()) use(p->shown);
  if (auto* p = held<prim::Cond>(node)) use(p->condition);
  if (auto* p = held<prim::While>(node)) use(p->condition);
}

template <class AnyNode, class Use>
void each_whole_operand(AnyNode& node, const Use& use) {
  if (auto* p = held<prim::Scatter>(node)) use(p->target);
  if (auto* p = held<prim::Composite>(node)) each_of<NodeId>(use, p->operands);
  if (auto* p = held<prim::Result>(node)) use(p->composite);
  if (auto* p = held<prim::Item>(node)) use(p->input);
  if (auto* p = held<prim::Cond>(node)) each_of<NodeId>(use, p->then_block.results, p->else_block.results);
  if (auto* p = held<prim::While>(node)) each_of<NodeId>(use, p->initial, p->body.results);
}

template <class AnyBlock, class AnyNode>
std::vector<AnyBlock*> owned_blocks(AnyNode& node) {
  if (auto* cond = std::get_if<prim::Cond>(&node.primitive)) return {&cond->then_block, &cond->else_block};
  if (auto* loop = std::get_if<prim::While>(&node.primitive)) return {&loop->test, &loop->body};
  return {};
}

}  // namespace

Index axes_of(const Shape& shape, int first_level) {
  Index axes;
  for (const Expr size : shape) axes.push_back(axis(first_level++, size));
  return axes;
}

Expr storage_bytes(Expr count, DType type) {
  const int bits = bit_width(type);
  return bits % 8 == 0 ? count * (bits / 8) : ceil_div(count * bits, 8);
}

Expr identity_of(Reducer reducer, DType type) {
  switch (reducer) {
    case Reducer::sum: return integer(0, type);
    case Reducer::product: return integer(1, type);
    case Reducer::min: return highest_value(type);
    case Reducer::max: return lowest_value(type);
  }
  INGOT_UNREACHABLE();
}

Expr combine(Reducer reducer, Expr a, Expr b) {
  constexpr std::array operations{Op::add, Op::mul, Op::min, Op::max};
  return apply(operations.at(static_cast<size_t>(reducer)), {a, b});
}

Reducer reducer_for(Reducer reducer, DType type) {
  if (type != DType::boolean) return reducer;
  return reducer == Reducer::sum || reducer == Reducer::max ? Reducer::max : Reducer::min;
}

std::string_view name_of(Reducer reducer) {
  constexpr std::array<std::string_view, 4> names{"sum", "product", "min", "max"};
  return names.at(static_cast<size_t>(reducer));
}

std::string to_string(const Message& message) {
  std::string text = message.text;
  size_t position = 0;
  for (const Expr value : message.values) {
    position = text.find("{}", position);
    if (position == std::string::npos) break;
    const std::string shown = to_string(value);
    text.replace(position, 2, shown);
    position += shown.size();
  }
  return text;
}

Message with_source(Message message, const Origin* origin) {
  if (origin == nullptr || origin->source.empty()) return message;
  message.text += "\n  at ";
  for (const char c : origin->source) {
    if (c == '}' && message.text.ends_with('{')) message.text += ' ';  // It is not a place for a value.
    message.text += c;
  }
  return message;
}

Exprs expressions_of(const Node& node) {
  Exprs all;
  each_expression(node, [&](Expr expr) { all.push_back(expr); });
  return all;
}

void transform_expressions(Node& node, const std::function<Expr(Expr)>& transform) {
  each_expression(node, [&](Expr& expr) { expr = transform(expr); });
}

std::vector<NodeId> whole_operands_of(const Node& node) {
  std::vector<NodeId> all;
  each_whole_operand(node, [&](NodeId id) { all.push_back(id); });
  return all;
}

std::vector<NodeId*> whole_operands_of(Node& node) {
  std::vector<NodeId*> all;
  each_whole_operand(node, [&](NodeId& id) { all.push_back(&id); });
  return all;
}

std::vector<NodeId> operands_of(const Node& node) {
  std::vector<NodeId> all = whole_operands_of(node);
  for (const Expr expr : expressions_of(node)) {
    for (const Expr read : collect(expr, Op::load)) all.push_back(read.source());
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

std::vector<const Block*> blocks_of(const Node& node) { return owned_blocks<const Block>(node); }
std::vector<Block*> blocks_of(Node& node) { return owned_blocks<Block>(node); }

std::vector<NodeId> all_nodes(const Graph& graph, const Block& block) {
  std::vector<NodeId> all;
  for (const NodeId id : block.nodes) {
    for (const Block* inner : blocks_of(graph[id]))
      std::ranges::copy(all_nodes(graph, *inner), std::back_inserter(all));
    all.push_back(id);
  }
  return all;
}

bool is_view(const Node& node) {
  const auto* map = node.as<prim::Map>();
  return map != nullptr && !map->is_stored && map->value.op() == Op::load && map->value.mask().is_true() &&
         std::ranges::none_of(map->value.subscripts(), &Expr::has_load);
}

}  // namespace ingot
