#include "compiler/frontends/aten/shapes/select_scatter.h"

#include "compiler/graph/compose.h"

namespace ingot::aten {
namespace {

// With the elements of the nearest maps written out.
Expr expanded(const Graph& graph, Expr expr, int depth) {
  if (depth == 0) return expr;
  return rewrite(expr, [&](Expr part) {
    if (part.op() != Op::load) return Expr();
    const Node& node = graph[part.source()];
    if (!node.is<prim::Map>() || !part.mask().is_true()) return part;
    const Expr element = substitute(node.as<prim::Map>()->value, axes_of(node.shape), part.subscripts());
    return expanded(graph, element, depth - 1);
  });
}

// An int64 that the host knows or that counts along an axis, as an `index`. Else null.
Expr as_index(Expr value) {
  if (value.dtype() == DType::index) return value;
  if (value.dtype() != DType::i64) return {};
  if (const auto number = value.as_int()) return *number;
  return value.op() == Op::cast && value.operand(0).dtype() == DType::index ? value.operand(0) : Expr();
}

// A choice between a few slices fuses with the work around it, unless they are in memory already.
bool is_better_as_choice(Tensor x, int axis) {
  constexpr int64_t most_slices = 8;
  const Node& base = base_of(x).node();
  return x.size(axis).range().high <= most_slices && !base.is<prim::State>() && !base.is<prim::Input>() &&
         !base.is<prim::Scatter>();
}

}  // namespace

std::optional<Tensor> as_select_scatter(Tensor condition, Tensor rows, Tensor x) {
  if (!same(rows.shape(), x.shape()) || condition.rank() != x.rank() || !is_view(rows.node()))
    return std::nullopt;
  Builder& builder = x.builder();
  const Index axes = axes_of(x.shape());
  const Expr test = expanded(builder.graph(), condition.at(axes_of(condition.shape())), 4);
  if (test.op() != Op::eq || test.has_load()) return std::nullopt;
  const int side = test.operand(0).has_axis() ? 0 : 1;
  const Expr counter = as_index(test.operand(side));
  const Expr position = as_index(test.operand(1 - side));
  if (counter.is_null() || counter.op() != Op::axis || position.is_null() || position.has_axis())
    return std::nullopt;
  const int axis = counter.level();
  const bool is_one_slice = same(counter, axes[axis]) && same(condition.numel(), x.size(axis)) &&
                            !contains(rows.node().as<prim::Map>()->value, counter) &&
                            builder.proves(position >= 0) && builder.proves(position < x.size(axis));
  if (!is_one_slice || is_better_as_choice(x, axis)) return std::nullopt;
  return write_through(x, pick(x, axis, position), pick(rows, axis, position));
}

}  // namespace ingot::aten
