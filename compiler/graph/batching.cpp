// Rebuilds each node that depends on the position with one more axis. The original computes row 0, and is
// dead afterwards.
#include "compiler/graph/batching.h"

#include <algorithm>
#include <ranges>

#include "compiler/graph/compose.h"
#include "compiler/graph/operation.h"
#include "compiler/support/error.h"

namespace ingot {

Batch::Batch(Builder& builder, Expr size)
    : builder_(builder),
      size_(size),
      position_(builder.bind(0, "row", {.low = 0})),
      first_(static_cast<NodeId>(builder.graph().nodes.size())) {
  builder.require(size > 0, {"a batch must not be empty"});
}

void Batch::define(NodeId id, Tensor rows) {
  first_ = 0;
  varies_[id] = true;
  built_[id] = rows;
}

bool Batch::varies(NodeId id) {
  if (id < first_) return false;
  if (const auto found = varies_.find(id); found != varies_.end()) return found->second;
  const Node& node = builder_.graph()[id];
  const bool result =
      std::ranges::any_of(expressions_of(node), [&](Expr each) { return contains(each, position_); }) ||
      std::ranges::any_of(operands_of(node), [&](NodeId operand) { return varies(operand); });
  return varies_[id] = result;
}

// `expr` with the position and the axes `from` replaced by `to`, reading the rebuilt tensors.
Expr Batch::at(Expr expr, const Index& from, const Index& to) {
  return rewrite(expr, [&](Expr part) {
    if (same(part, position_)) return to[0];
    for (size_t i = 0; i < from.size(); ++i) {
      if (same(part, from[i])) return to[i + 1];
    }
    if (part.op() != Op::load || !varies(part.source())) return Expr();
    Index subscripts{to[0]};
    for (const Expr subscript : part.subscripts()) subscripts.push_back(at(subscript, from, to));
    return load(built_.at(part.source()).id(), part.dtype(), subscripts, at(part.mask(), from, to));
  });
}

Tensor Batch::all_rows(Tensor row) {
  if (!varies(row.id())) return broadcast_to(unsqueeze(row, 0), inserted(row.shape(), 0, size_));
  if (const auto found = built_.find(row.id()); found != built_.end()) return found->second;
  build_operands(row.node());
  const auto origin = builder_.origin();
  builder_.set_origin(row.node().origin);
  built_[row.id()] = build(row);
  builder_.set_origin(origin);
  return built_[row.id()];
}

void Batch::build_operands(const Node& node) {
  for (const NodeId operand : operands_of(node)) {
    if (varies(operand)) all_rows(builder_.tensor(operand));
  }
}

Tensor Batch::build(Tensor row) {
  const Node& node = row.node();
  if (const auto* map = node.as<prim::Map>()) {
    return builder_.map(inserted(node.shape, 0, size_),
                        [&](const Index& index) { return at(map->value, axes_of(node.shape), index); });
  }
  if (const auto* reduce = node.as<prim::Reduce>()) return build_reduce(node, *reduce);
  if (const auto* scatter = node.as<prim::Scatter>()) {
    return scatter_into(all_rows(builder_.tensor(scatter->target)), node,
                        [](Expr position, const Index& index) { return inserted(index, 0, position); });
  }
  if (const auto* result = node.as<prim::Result>())
    return build_composite(builder_.tensor(result->composite), result->position);
  return build_composite(row, 0);
}

Tensor Batch::build_composite(Tensor first_result, int position) {
  const auto* composite = first_result.node().as<prim::Composite>();
  if (composite != nullptr &&
      std::ranges::none_of(composite->scalars, [&](Expr each) { return contains(each, position_); })) {
    Tensors operands, results;
    for (const NodeId id : composite->operands) operands.push_back(all_rows(builder_.tensor(id)));
    const Application one(first_result);
    if (std::ranges::none_of(composite->operands | std::views::drop(1),
                             [&](NodeId id) { return varies(id); }))
      results = composite->operation->batched_with_shared_weights(one, operands.at(0));
    if (results.empty()) results = composite->operation->batched(one, operands);
    if (!results.empty()) return results.at(position);
  }
  throw UserError("'{}' cannot be batched. Save `program.run_decompositions()` instead",
                  first_result.node().origin->operation);
}

Tensor Batch::build_reduce(const Node& node, const prim::Reduce& reduce) {
  const Index axes = axes_of(node.shape);
  const auto extents = [&](const Index& index) {
    Shape counts;
    for (const Expr extent : reduce.extents) counts.push_back(at(extent, axes, index));
    return counts;
  };
  const auto term = [&](const Index& index, const Index& reduced) {
    return at(reduce.value, joined(axes, axes_of(reduce.extents, static_cast<int>(axes.size()))),
              joined(index, reduced));
  };
  return builder_.reduce_ragged(reduce.reducer, inserted(node.shape, 0, size_), extents, term);
}

Tensor Batch::scatter_into(Tensor target, const Node& node, const Place& place) {
  const auto& scatter = std::get<prim::Scatter>(node.primitive);
  const auto write = [&](const Index& point) {
    const auto at_point = [&](Expr expr) { return at(expr, axes_of(scatter.domain), point); };
    Index index;
    std::ranges::transform(scatter.index, std::back_inserter(index), at_point);
    return Write{place(point[0], index), at_point(scatter.value), at_point(scatter.mask)};
  };
  return builder_.scatter(target, inserted(scatter.domain, 0, size_), {scatter.combine, scatter.is_unique},
                          write);
}

void Batch::check_all_rows() {
  const auto end = static_cast<NodeId>(builder_.graph().nodes.size());
  for (NodeId id = first_; id < end; ++id) {
    const Node& node = builder_.graph()[id];
    if (!blocks_of(node).empty() || (node.is<prim::Item>() && varies(id))) {
      throw UserError("control flow and sizes from data cannot be batched");
    }
    if (node.is<prim::Check>() && varies(id)) check_all_rows(node);
  }
}

void Batch::check_all_rows(const Node& node) {
  const auto& check = std::get<prim::Check>(node.primitive);
  build_operands(node);
  const auto batched = [&](Expr expr) -> Element {
    if (expr.is_null()) return {};
    return [&, expr](const Index& point) { return at(expr, axes_of(check.domain), point); };
  };
  builder_.check(inserted(check.domain, 0, size_), batched(check.condition), batched(check.shown),
                 check.message);
}

Tensor with_joined_batches(Tensor x) {
  return reshape(x, with(without(x.shape(), 0), 0, x.size(0) * x.size(1)));
}

}  // namespace ingot
