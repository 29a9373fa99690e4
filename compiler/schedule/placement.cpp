#include "compiler/schedule/placement.h"

#include <algorithm>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/schedule/estimate.h"
#include "compiler/schedule/in_place.h"

namespace ingot {
namespace {

using Kind = Buffer::Kind;
using Role = Copy::Role;

Axes with_innermost(Axes order, std::optional<int> axis) {
  if (axis) {
    std::erase(order, *axis);
    order.push_back(*axis);
  }
  return order;
}

// Axes by falling stride in `offset`. Those that it does not move along keep their places.
Axes order_along(Expr offset, const Index& axes) {
  std::vector<std::pair<double, int>> moving;
  for (int i = 0; i < std::ssize(axes); ++i) {
    if (const double stride = estimate_stride(offset, axes[i]); stride > 0) moving.emplace_back(-stride, i);
  }
  auto sorted = moving;
  std::ranges::sort(sorted);
  Axes order = identity_order(axes.size());
  for (size_t i = 0; i < moving.size(); ++i) order[moving[i].second] = sorted[i].second;
  return order;
}

bool has_strides(const Operand& view, const Exprs& strides) {
  for (size_t i = 0; i < strides.size(); ++i) {
    if (view.sizes[i].range().high > 1 && !same(view.strides[i], strides[i])) return false;
  }
  return true;
}

bool is_dense(const Operand& view, const Axes& order) {
  return has_strides(view, dense_strides(view.sizes, order));
}

class Placer {
 public:
  Placer(const Graph& graph, const Copies& copies)
      : graph_(graph), copies_(copies), timeline_(graph, copies) {
    std::vector<NodeId> nodes = all_nodes(graph, graph.body);
    std::ranges::sort(nodes);
    for (const NodeId id : nodes) note_broadcasts(graph[id]);
    for (const auto& [id, copy] : copies) {
      if (copy.role == Role::update) updated_.push_back(copy.partner);
      if (copy.role == Role::output) note_returned(graph[id]);
    }
  }

  Placement run() {
    place_block(graph_.body);
    return std::move(result_);
  }

 private:
  // A table that a much larger map goes through again and again is best laid out as that map runs.
  void note_broadcasts(const Node& reader) {
    const auto* map = reader.as<prim::Map>();
    if (map == nullptr || reader.shape.empty()) return;
    const Expr moving = axes_of(reader.shape)[likely_contiguous_axis(graph_, reader)];
    if (moving.is_constant()) return;
    for (const Expr read : collect(map->value, Op::load)) {
      if (4 * estimate_product(graph_[read.source()].shape) > estimate_product(reader.shape)) continue;
      for (int axis = 0; axis < std::ssize(read.subscripts()); ++axis) {
        const Expr stride = stride_along(read.subscripts()[axis], moving);
        if (!stride.is_null() && stride.is(1)) wanted_innermost_.emplace(read.source(), axis);
      }
    }
  }

  void note_returned(const Node& copy) {
    const Expr value = std::get<prim::Map>(copy.primitive).value;
    if (value.op() == Op::load && same(value.subscripts(), axes_of(copy.shape)))
      returned_.insert(value.source());
  }

  void place_in(NodeId id, BufferId buffer, const Axes& order) {
    const Shape& shape = graph_[id].shape;
    const std::optional<Paging>& paging = result_.buffers[buffer].paging;
    result_.places[id] = {buffer, 0, shape, paging ? paging->strides : dense_strides(shape, order)};
    result_.orders[id] = order;
  }

  void place_in_new(NodeId id, Buffer buffer, const std::optional<Axes>& order = {}) {
    buffer.dtype = graph_[id].dtype;
    buffer.shape = graph_[id].shape;
    const Axes chosen = order.value_or(identity_order(buffer.shape.size()));
    result_.buffers.push_back(std::move(buffer));
    place_in(id, static_cast<BufferId>(result_.buffers.size() - 1), chosen);
  }

  BufferId buffer_of(NodeId id) {
    if (!result_.places.contains(id)) place_in_new(id, {});  // A placeholder, on first mention.
    return result_.places.at(id).buffer;
  }

  // The layout of the load that covers most of the tensor, so that its kernel runs along memory.
  Axes natural_order(const Node& node) const {
    const Index axes = axes_of(node.shape);
    Expr best = 0;
    std::pair<ptrdiff_t, double> best_rank;
    for (const Expr read : collect(expressions_of(node).back(), Op::load)) {
      const Expr offset = result_.offset_of(read.source(), read.subscripts());
      const std::pair rank(
          std::ranges::count_if(axes, [&](Expr axis) { return estimate_stride(offset, axis) > 0; }),
          estimate_product(graph_[read.source()].shape));
      if (rank > best_rank) std::tie(best, best_rank) = std::pair(offset, rank);
    }
    return order_along(best, axes);
  }

  // The memory that a copy reads, if that is a strided view.
  std::optional<Operand> source_view(const Node& copy) const {
    const Expr value = std::get<prim::Map>(copy.primitive).value;
    if (value.op() != Op::load || !value.mask().is_true()) return std::nullopt;
    const Expr offset = result_.offset_of(value.source(), value.subscripts());
    if (offset.has_load()) return std::nullopt;
    const Index axes = axes_of(copy.shape);
    Operand view{result_.places.at(value.source()).buffer, substitute(offset, axes, Index(axes.size(), 0)),
                 copy.shape};
    for (const Expr axis : axes) {
      const Expr stride = stride_along(offset, axis);
      if (stride.is_null() || stride.has_axis() || estimate(stride) < 0) return std::nullopt;
      view.strides.push_back(stride);
    }
    return view;
  }

  static bool meets(Operand& view, DType type, const Demand& demand) {
    if (demand.also_accepts != nullptr && demand.also_accepts(view, type)) return true;
    if (demand.only_if != nullptr && !demand.only_if(view, type)) return false;
    const Axes order = with_innermost(identity_order(view.sizes.size()), demand.innermost_axis);
    if (demand.is_dense) {
      if (!is_dense(view, order)) return false;
      view.strides = dense_strides(view.sizes, order);
    }
    if (!demand.innermost_axis) return true;
    Expr& stride = view.strides[*demand.innermost_axis];
    if (view.sizes[*demand.innermost_axis].range().high <= 1) stride = 1;
    return stride.is(1);
  }

  bool is_updated(BufferId buffer) const {
    return std::ranges::any_of(updated_, [&](NodeId id) {
      const auto place = result_.places.find(id);
      return place != result_.places.end() && place->second.buffer == buffer;
    });
  }

  // Leaves out the other caches, which lie between the positions of a paged one.
  Operand without_gaps(Operand view) const {
    const Buffer& buffer = result_.buffers[view.buffer];
    if (!buffer.paging) return view;
    const Expr pitch = buffer.paging->strides[buffer.paging->axis];
    for (Expr& stride : view.strides)
      stride = stride / pitch * product(without(buffer.shape, buffer.paging->axis)) + stride % pitch;
    return view;
  }

  // Whether the scatter may change the memory that its target is copied from.
  bool can_scatter_into(const Operand& view, NodeId copy, NodeId scatter_id) {
    const auto source = source_of_copy(graph_[copy]);
    const bool is_ours = result_.buffers[view.buffer].kind == Kind::workspace || is_updated(view.buffer);
    if (!source || !is_ours || owners_.at(*source) != owners_.at(copy) ||
        timeline_.is_read_after(*source, scatter_id)) {
      return false;
    }
    result_.places[copy] = view;
    const Index axes = axes_of(view.sizes);
    if (!is_dense(without_gaps(view), order_along(result_.offset_of(copy, axes), axes))) return false;
    const auto& scatter = std::get<prim::Scatter>(graph_[scatter_id].primitive);
    return std::ranges::none_of(expressions_of(graph_[scatter_id]),
                                [&](Expr expr) { return has_conflict(graph_, scatter, expr); });
  }

  bool is_already_in(const Operand& view, NodeId destination) {
    if (view.buffer != buffer_of(destination) || !view.offset.is(0)) return false;
    const std::optional<Paging>& paging = result_.buffers[view.buffer].paging;
    return has_strides(view, paging ? paging->strides : dense_strides(view.sizes));
  }

  // What a hand-written kernel or a scatter fills can be an output's own memory. Other work fuses with the
  // copy.
  bool becomes_output(const Operand& view, int position) {
    Buffer& buffer = result_.buffers[view.buffer];
    if (buffer.kind != Kind::workspace || !filled_in_body_.contains(view.buffer) || !view.offset.is(0) ||
        !is_dense(view, identity_order(view.sizes.size())) ||
        !same(product(view.sizes), product(buffer.shape)))
      return false;
    buffer = {.kind = Kind::output, .dtype = buffer.dtype, .shape = view.sizes, .position = position};
    return true;
  }

  // Notes the buffers from `first` on, which belong to the node.
  void note_filled(NodeId id, size_t first) {
    if (owners_.at(id) != &graph_.body) return;
    for (size_t i = first; i < result_.buffers.size(); ++i) filled_in_body_.insert(static_cast<BufferId>(i));
  }

  bool can_share(Operand& view, NodeId id, const Copy& copy) {
    switch (copy.role) {
      case Role::operand: return meets(view, graph_[id].dtype, copy.demand);
      case Role::scatter_target: return can_scatter_into(view, id, copy.partner);
      case Role::next_value: return is_already_in(view, copy.partner) || !is_updated(view.buffer);
      case Role::update: return is_already_in(view, copy.partner);
      case Role::output: return becomes_output(view, copy.position);
      default: return false;
    }
  }

  void place_copy(NodeId id, const Copy& copy) {
    const Node& node = graph_[id];
    if (auto view = source_view(node); view && can_share(*view, id, copy)) {
      result_.places[id] = *view;
      result_.free_copies.insert(id);
    } else if (copy.role == Role::output) {
      place_in_new(id, {.kind = Kind::output, .position = copy.position});
    } else if (copy.role == Role::first_value || copy.role == Role::update) {
      place_in(id, buffer_of(copy.partner), identity_order(node.shape.size()));
      result_.buffers[buffer_of(copy.partner)].is_overwritten = copy.role == Role::update;
    } else {
      const bool is_row_major = copy.demand.is_dense || copy.role == Role::next_value;
      const Axes order = is_row_major ? identity_order(node.shape.size()) : natural_order(node);
      place_in_new(id, {}, with_innermost(order, copy.demand.innermost_axis));
      if (copy.role == Role::scatter_target) note_filled(id, result_.buffers.size() - 1);
    }
  }

  void place_control_flow(const Node& node, const Block& block) {
    if (const auto* loop = node.as<prim::While>()) {
      for (size_t i = 0; i < loop->carried.size(); ++i) {
        owners_[loop->carried[i]] = &loop->body;
        owners_[loop->results[i]] = &block;
        result_.places[loop->results[i]] = result_.places.at(loop->carried[i]);
      }
    } else if (const auto* cond = node.as<prim::Cond>()) {
      for (const NodeId result : cond->results) owners_[result] = &block;
    }
    for (const Block* inner : blocks_of(node)) place_block(*inner);
  }

  // A kernel writes all its results, also those that nothing reads.
  void place_results(NodeId id) {
    const Contract contract = contract_of(graph_[id]);
    const bool is_row_major =
        contract.result_order.empty() || (contract.writes_any_order && returned_.contains(id));
    const size_t first = result_.buffers.size();
    place_in_new(id, {}, is_row_major ? std::nullopt : std::optional(contract.result_order));
    std::vector<Operand>& further = result_.further_results[id];
    for (const auto& [shape, dtype] : std::get<prim::Composite>(graph_[id].primitive).further_results) {
      const auto buffer = static_cast<BufferId>(result_.buffers.size());
      further.push_back({buffer, 0, shape, dense_strides(shape)});
      result_.buffers.push_back({.dtype = dtype, .shape = shape});
    }
    note_filled(id, first);
  }

  void place_node(NodeId id) {
    const Node& node = graph_[id];
    if (const auto copy = copies_.find(id); copy != copies_.end()) return place_copy(id, copy->second);
    if (const auto* input = node.as<prim::Input>())
      return place_in_new(id, {.kind = Kind::input, .position = input->position});
    if (const auto* constant = node.as<prim::Constant>())
      return place_in_new(
          id, {.kind = Kind::weight, .data = constant->data, .prepared_at = constant->prepared_at});
    if (const auto* state = node.as<prim::State>()) {
      return place_in_new(id, {.kind = Kind::state,
                               .data = state->initial,
                               .name = state->name,
                               .prepared_at = state->prepared_at,
                               .paging = state->paging});
    }
    if (const auto* scatter = node.as<prim::Scatter>()) {
      result_.places[id] = result_.places.at(scatter->target);
    } else if (const auto* map = node.as<prim::Map>();
               (map != nullptr && !map->is_stored) || node.is<prim::Reduce>()) {
      const auto wanted = wanted_innermost_.find(id);
      const bool is_wanted = map != nullptr && wanted != wanted_innermost_.end();
      place_in_new(id, {},
                   with_innermost(natural_order(node), is_wanted ? wanted->second : std::optional<int>()));
    } else if (node.is<prim::Composite>()) {
      place_results(id);
    } else if (const auto* result = node.as<prim::Result>()) {
      result_.places[id] = result_.further_results.at(result->composite).at(result->position - 1);
    } else if (map != nullptr) {
      place_in_new(id, {});
    }
  }

  void place_block(const Block& block) {
    for (const NodeId id : block.nodes) {
      owners_[id] = &block;
      place_control_flow(graph_[id], block);
      place_node(id);
    }
  }

  const Graph& graph_;
  const Copies& copies_;
  Placement result_;
  Timeline timeline_;
  std::vector<NodeId> updated_;
  std::set<NodeId> returned_;  // As they are, without a view between.
  std::set<BufferId> filled_in_body_;
  std::map<NodeId, const Block*> owners_;
  std::map<NodeId, int> wanted_innermost_;
};

}  // namespace

Expr Placement::offset_of(NodeId id, std::span<const Expr> subscripts) const {
  const Operand& place = places.at(id);
  Expr offset = place.offset;
  for (size_t i = 0; i < subscripts.size(); ++i) offset = offset + subscripts[i] * place.strides[i];
  return recombine(offset);
}

Expr Placement::flattened(Expr expr) const {
  if (!expr.has_load()) return expr;
  return rewrite_upward(expr, [&](Expr part) {
    if (part.op() != Op::load) return part;
    const Expr offset = offset_of(part.source(), part.subscripts());
    return load(places.at(part.source()).buffer, part.dtype(), {&offset, 1}, part.mask());
  });
}

Placement place_tensors(const Graph& graph, const Copies& copies) { return Placer(graph, copies).run(); }

}  // namespace ingot
