#include "compiler/graph/graph.h"

#include <algorithm>

#include "compiler/support/error.h"
#include "compiler/support/overloaded.h"

namespace ingot {
namespace {

template <class T>
std::vector<T> chained(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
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

Expr identity_of(Reducer reducer, DType type) {
  switch (reducer) {
    case Reducer::sum: return integer(0, type);
    case Reducer::product: return integer(1, type);
    case Reducer::min: return highest_value(type);
    case Reducer::max: return lowest_value(type);
  }
  INGOT_UNREACHABLE();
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

Exprs expressions_of(const Node& node) {
  return std::visit(
      Overloaded{
          [](const prim::Map& map) { return Exprs{map.value}; },
          [](const prim::Reduce& reduce) { return chained(reduce.extents, {reduce.value}); },
          [](const prim::Scatter& put) {
            return chained(chained(put.domain, put.index), {put.value, put.mask});
          },
          [](const prim::Convolution& conv) {
            return chained(conv.window.padding_before, conv.window.padding_after);
          },
          [](const prim::Attention& attention) { return Exprs{attention.scale}; },
          [](const prim::Bind& bind) { return Exprs{bind.value}; },
          [](const prim::Guard& guard) { return chained(guard.message.values, {guard.condition}); },
          [](const prim::Check& check) {
            const Exprs all = chained(chained(check.domain, check.message.values), {check.condition});
            return check.shown.is_null() ? all : chained(all, {check.shown});
          },
          [](const prim::Cond& cond) { return Exprs{cond.condition}; },
          [](const prim::While& loop) { return Exprs{loop.condition}; },
          [](const auto&) { return Exprs{}; },
      },
      node.primitive);
}

std::vector<NodeId> whole_operands_of(const Node& node) {
  using Ids = std::vector<NodeId>;
  return std::visit(
      Overloaded{
          [](const prim::Scatter& scatter) { return Ids{scatter.target}; },
          [](const prim::Scan& scan) { return Ids{scan.input}; },
          [](const prim::ArgSort& sort) { return Ids{sort.input}; },
          [](const prim::Matmul& matmul) { return Ids{matmul.left, matmul.right}; },
          [](const prim::Convolution& conv) { return Ids{conv.input, conv.weight}; },
          [](const prim::Attention& attention) {
            const Ids all{attention.query, attention.key, attention.value};
            return attention.mask ? chained(all, {*attention.mask}) : all;
          },
          [](const prim::Item& item) { return Ids{item.input}; },
          [](const prim::Cond& cond) { return chained(cond.then_block.results, cond.else_block.results); },
          [](const prim::While& loop) { return chained(loop.initial, loop.body.results); },
          [](const auto&) { return Ids{}; },
      },
      node.primitive);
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
    for (const Block* inner : blocks_of(graph[id])) all = chained(std::move(all), all_nodes(graph, *inner));
    all.push_back(id);
  }
  return all;
}

bool is_view(const Node& node) {
  const auto* map = node.as<prim::Map>();
  return map != nullptr && map->value.op() == Op::load && map->value.mask().is_true() &&
         std::ranges::none_of(map->value.subscripts(), &Expr::has_load);
}

}  // namespace ingot
