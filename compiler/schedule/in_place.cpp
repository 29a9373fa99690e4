#include "compiler/schedule/in_place.h"

#include <algorithm>
#include <utility>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/schedule/estimate.h"

namespace ingot {
namespace {

using Role = Copy::Role;

// The subscripts in a tensor, and last the row-major position: views may make either the simpler.
Index with_position(std::span<const Expr> subscripts, const Shape& shape) {
  Index index;
  std::ranges::transform(subscripts, std::back_inserter(index), recombine);
  index.push_back(flatten_index(index, shape));
  return index;
}

bool are_disjoint(const Index& read, const Index& written, const Shape& domain) {
  const Index point = axes_of(domain);
  const Index other_point = axes_of(domain, static_cast<int>(domain.size()));
  for (size_t i = 0; i < read.size(); ++i) {
    if ((substitute(read[i], point, other_point) != written[i]).is_true()) return true;
  }
  return false;
}

class ReadStager {
 public:
  ReadStager(Graph& graph, const Copies& copies) : graph_(graph), timeline_(graph, copies) {}

  void rebuild(Block& block) {
    for (const NodeId id : std::exchange(block.nodes, {})) {
      for (Block* inner : blocks_of(graph_.nodes[id])) rebuild(*inner);
      if (graph_[id].is<prim::Scatter>() && is_worth_staging(id)) stage(block, id);
      block.nodes.push_back(id);
    }
  }

 private:
  bool is_worth_staging(NodeId id) const {
    const auto& scatter = std::get<prim::Scatter>(graph_[id].primitive);
    const auto source = source_of_copy(graph_[scatter.target]);
    return source && is_small_part(scatter.domain, graph_[id].shape) && timeline_.may_overwrite(*source, id);
  }

  void stage(Block& block, NodeId id) {
    auto& scatter = std::get<prim::Scatter>(graph_.nodes[id].primitive);
    const prim::Scatter original = scatter;
    const auto staged = [&](Expr value) {
      if (!has_conflict(graph_, original, value)) return value;
      graph_.nodes.push_back({prim::Map{value}, original.domain, value.dtype(), graph_[id].origin});
      block.nodes.push_back(static_cast<NodeId>(graph_.nodes.size() - 1));
      return load(block.nodes.back(), value.dtype(), axes_of(original.domain));
    };
    scatter.value = staged(scatter.value);
    scatter.mask = staged(scatter.mask);
    // The arithmetic of a subscript stays, because it shows that the subscript is in bounds.
    for (Expr& subscript : scatter.index)
      subscript =
          rewrite(subscript, [&](Expr part) { return part.op() == Op::load ? staged(part) : Expr(); });
  }

  Graph& graph_;
  Timeline timeline_;
};

}  // namespace

Timeline::Timeline(const Graph& graph, const Copies& copies)
    : graph_(graph), times_(graph.nodes.size()), last_reads_(graph.nodes.size()) {
  const std::vector<NodeId> order = all_nodes(graph, graph.body);
  for (size_t time = order.size(); time-- > 0;) {
    const NodeId id = order[time];
    times_[id] = time;
    const auto copy = copies.find(id);
    const auto has_role = [&](Role role) { return copy != copies.end() && copy->second.role == role; };
    if (has_role(Role::update)) updated_.insert(copy->second.partner);
    // Who reads a copy may really be reading the copy's source.
    const bool may_share = has_role(Role::operand) || has_role(Role::next_value);
    const size_t until = may_share ? std::max(time, last_reads_[id]) : time;
    for (const NodeId operand : operands_of(graph[id]))
      last_reads_[operand] = std::max(last_reads_[operand], until);
  }
}

bool Timeline::may_overwrite(NodeId tensor, NodeId scatter) const {
  const Node& node = graph_[tensor];
  const bool is_given = node.is<prim::Input>() || node.is<prim::State>() || node.is<prim::Constant>();
  return (!is_given || updated_.contains(tensor)) && !is_read_after(tensor, scatter);
}

bool is_small_part(const Shape& part, const Shape& whole) {
  // A size that the caller chooses may be far larger than the example's.
  if (!product(whole).is_constant()) return !(product(part) >= product(whole)).is_true();
  return estimate_product(part) < estimate_product(whole);
}

std::optional<NodeId> source_of_copy(const Node& copy) {
  const Expr value = std::get<prim::Map>(copy.primitive).value;
  if (value.op() != Op::load || !value.mask().is_true()) return std::nullopt;
  if (std::ranges::any_of(value.subscripts(), &Expr::has_load)) return std::nullopt;
  return value.source();
}

bool has_conflict(const Graph& graph, const prim::Scatter& scatter, Expr expr) {
  const Node& copy = graph[scatter.target];
  const Expr element = std::get<prim::Map>(copy.primitive).value;
  const Shape& shape = graph[element.source()].shape;
  return std::ranges::any_of(collect(expr, Op::load), [&](Expr read) {
    if (read.source() != element.source()) return false;
    const Index written =
        with_position(substitute(element, axes_of(copy.shape), scatter.index).subscripts(), shape);
    const Index place = with_position(read.subscripts(), shape);
    const bool is_own_element = scatter.is_unique && same(place.back(), written.back());
    return !is_own_element && !are_disjoint(place, written, scatter.domain);
  });
}

void read_before_scattering(Graph& graph, const Copies& copies) {
  ReadStager(graph, copies).rebuild(graph.body);
}

}  // namespace ingot
