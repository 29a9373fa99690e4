#include "compiler/schedule/nests/nest.h"

#include <algorithm>
#include <cmath>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/schedule/estimate.h"
#include "compiler/support/machine.h"

namespace ingot {
namespace {

// Above the levels of graphs and of kernels, so that a nest's axes are never mistaken for theirs.
constexpr int first_nest_level = 1000;

Expr with_recombined_offsets(Expr expr) {
  if (!expr.has_load()) return expr;
  return rewrite_upward(expr, [](Expr part) {
    if (part.op() != Op::load || part.subscripts().empty()) return part;
    return with_operands(part, Exprs{part.mask(), recombine(part.subscripts()[0])});
  });
}

// Gives the nest loops of its own in place of the node's axes, in the given order.
void open_loops(Nest& nest, const Shape& domain, const std::vector<int>& order) {
  Exprs from;
  Exprs to;
  const Index axes = axes_of(domain);
  for (const int dimension : order) {
    if (domain[dimension].is(1)) continue;
    nest.loops.push_back(nest.new_loop(domain[dimension]));
    from.push_back(axes[dimension]);
    to.push_back(nest.loops.back().axis);
  }
  nest.substitute(from, to);
}

// A check of broadcast values need not look at each of them again and again.
void drop_repeating_loops(Nest& check) {
  const Exprs exprs = check.expressions();
  std::erase_if(check.loops, [&](const Loop& loop) {
    return loop.extent.range().low > 0 &&
           std::ranges::none_of(exprs, [&](Expr expr) { return contains(expr, loop.axis); });
  });
}

// The number of loads that vectors along `loop` would have to gather. A stride of -1, or a short one, takes
// only shuffles.
int gathers_along(const Nest& nest, const Loop& loop, const ScheduleOptions& options) {
  const int longest = std::max(options.interleaved, 2);
  return static_cast<int>(std::ranges::count_if(nest.loads(), [&](Expr read) {
    const Expr stride = stride_along(read.subscripts()[0], loop.axis);
    return stride.is_null() || !stride.is_constant() || !(stride >= -1 && stride <= longest).is_true();
  }));
}

double lanes_used(const Nest& nest, const Loop& loop, const ScheduleOptions& options) {
  constexpr double vector = 8;
  // A size that the caller chooses may be far larger than the example's.
  const bool may_be_long = !loop.extent.has_axis() && loop.extent.range().high >= 64;
  const double filled = may_be_long ? vector : std::min(estimate(loop.extent), vector);
  return filled / (1 + 4 * gathers_along(nest, loop, options));
}

bool decides_extents(const Nest& nest, const Loop& loop) {
  return std::ranges::any_of(nest.reduced,
                             [&](const Loop& each) { return contains(each.extent, loop.axis); });
}

// A reduction's results may be scattered, if the loop outside a short one fills vectors much better.
void lengthen_columns(Nest& nest, const ScheduleOptions& options) {
  if (nest.loops.size() < 2) return;
  Loop& outer = nest.loops[nest.loops.size() - 2];
  Loop& inner = nest.loops.back();
  if (inner.extent.range().high <= options.interleaved && !decides_extents(nest, outer) &&
      lanes_used(nest, outer, options) >= 2 * lanes_used(nest, inner, options))
    std::swap(outer, inner);
}

// Writes a fold of few and cheap terms as one formula, whose partial results stay in registers.
bool unrolls(Nest& nest, int64_t most_terms) {
  constexpr int highest_cost = 64;
  const Exprs extents = extents_of(nest.reduced);
  const int64_t terms = product(extents).as_int().value_or(0);
  Statement& statement = nest.statement;
  if (terms < 1 || terms > most_terms || terms * cost_of(statement.value) > highest_cost) return false;
  const Reducer reducer = statement.combine.value_or(Reducer::sum);
  Expr total = identity_of(reducer, statement.value.dtype());
  for (int64_t term = 0; term < terms; ++term) {
    const Expr value = substitute(statement.value, axes_of(nest.reduced), unflatten_index(term, extents));
    total = combine(reducer, total, with_recombined_offsets(value));
  }
  statement.value = total;
  statement.combine.reset();
  nest.reduced.clear();
  nest.is_reduction = false;
  return true;
}

// Whether vectors should run along the reduced axis, rather than across neighbouring results.
bool reduces_along_rows(const Nest& nest, const ScheduleOptions& options) {
  if (nest.loops.empty() || decides_extents(nest, nest.loops.back())) return true;
  return !nest.reduced.empty() &&
         lanes_used(nest, nest.reduced.back(), options) > lanes_used(nest, nest.loops.back(), options);
}

void sort_reduced_loops(Nest& nest) {
  const Exprs loads = nest.loads();
  const auto reach = [&](const Loop& loop) {
    double farthest = 0;
    for (const Expr read : loads)
      farthest = std::max(farthest, estimate_stride(read.subscripts()[0], loop.axis));
    return std::pair(loop.axis.is_constant() || farthest == 0 ? -INFINITY : -farthest, loop.axis.id());
  };
  std::ranges::sort(nest.reduced, {}, reach);
}

// Scatters that cannot collide may run in the order of their target's memory.
std::vector<int> scatter_order(const prim::Scatter& scatter, Expr offset) {
  std::vector<int> order = identity_order(scatter.domain.size());
  if (!scatter.is_unique || offset.has_load()) return order;
  const Index axes = axes_of(scatter.domain);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(-estimate_stride(offset, axes[i]), i); });
  return order;
}

// Points write to different elements if they differ in an axis that is one of the subscripts.
Expr independent_parts(const prim::Scatter& scatter) {
  const Index axes = axes_of(scatter.domain);
  Expr parts = 1;
  for (size_t i = 0; i + 1 < axes.size(); ++i) {
    const auto is_axis = [&](Expr subscript) { return same(subscript, axes[i]); };
    if (!scatter.domain[i].is(1) && std::ranges::none_of(scatter.index, is_axis)) break;
    parts = parts * scatter.domain[i];
  }
  return parts;
}

}  // namespace

Exprs extents_of(std::span<const Loop> loops) {
  Exprs extents;
  for (const Loop& loop : loops) extents.push_back(loop.extent);
  return extents;
}

Exprs axes_of(std::span<const Loop> loops) {
  Exprs axes;
  for (const Loop& loop : loops) axes.push_back(loop.axis);
  return axes;
}

Exprs Nest::expressions() const {
  Exprs all = extents_of(reduced);
  all.insert(all.end(), {statement.offset, statement.value, statement.mask});
  return all;
}

Exprs Nest::loads() const {
  Exprs all;
  for (const Expr expr : expressions()) std::ranges::copy(collect(expr, Op::load), std::back_inserter(all));
  return all;
}

void Nest::substitute(Exprs from, Exprs to) {
  for (Loop& loop : reduced) {
    const Expr extent = with_recombined_offsets(ingot::substitute(loop.extent, from, to));
    if (same(extent, loop.extent)) continue;
    from.push_back(loop.axis);
    loop = new_loop(extent);
    to.push_back(loop.axis);
  }
  statement.offset = recombine(with_recombined_offsets(ingot::substitute(statement.offset, from, to)));
  statement.value = with_recombined_offsets(ingot::substitute(statement.value, from, to));
  statement.mask = with_recombined_offsets(ingot::substitute(statement.mask, from, to));
}

void Nest::split(size_t position, Expr inner_extent) {
  const Loop whole = loops[position];
  const Loop outer = new_loop(exact_quotient(whole.extent, inner_extent));
  const Loop inner = new_loop(inner_extent);
  loops[position] = inner;
  loops.insert(loops.begin() + static_cast<ptrdiff_t>(position), outer);
  substitute({whole.axis}, {outer.axis * inner_extent + inner.axis});
}

std::optional<size_t> Nest::split_off_inner(Expr count) {
  size_t inner = 0;
  for (; !count.is(1); ++inner) {
    if (inner == loops.size()) return std::nullopt;
    const size_t position = loops.size() - 1 - inner;
    if (const Expr rest = exact_quotient(count, loops[position].extent); !rest.is_null()) {
      count = rest;
    } else if (!exact_quotient(loops[position].extent, count).is_null()) {
      split(position, count);
      count = 1;
    } else {
      return std::nullopt;
    }
  }
  return inner;
}

std::vector<Nest> nests_of(const Graph& graph, NodeId id, const Placement& placement,
                           const ScheduleOptions& options) {
  const Node& node = graph[id];
  Nest nest{.loops = {}, .reduced = {}, .statement = {}, .node = id, .next_level = first_nest_level};
  Statement& statement = nest.statement;
  if (const auto* check = node.as<prim::Check>()) {
    statement = {.kind = Statement::Kind::check,
                 .value = check->shown.is_null() ? integer(0, DType::i64) : placement.flattened(check->shown),
                 .mask = !placement.flattened(check->condition),
                 .message = with_source(check->message, node.origin.get()),
                 .shows_value = !check->shown.is_null()};
    open_loops(nest, check->domain, identity_order(check->domain.size()));
    drop_repeating_loops(nest);
  } else if (const auto* scatter = node.as<prim::Scatter>()) {
    Index index;
    for (const Expr subscript : scatter->index) index.push_back(placement.flattened(subscript));
    statement = {.buffer = placement.places.at(id).buffer,
                 .offset = placement.offset_of(id, index),
                 .value = placement.flattened(scatter->value),
                 .mask = placement.flattened(scatter->mask),
                 .combine = scatter->combine};
    nest.is_serial = !scatter->is_unique;
    open_loops(nest, scatter->domain, scatter_order(*scatter, statement.offset));
    if (nest.is_serial && std::ranges::count(nest.loads(), statement.buffer, &Expr::source) == 0)
      nest.independent_parts = independent_parts(*scatter);
  } else {
    statement = {.buffer = placement.places.at(id).buffer,
                 .offset = placement.offset_of(id, axes_of(node.shape)),
                 .value = placement.flattened(expressions_of(node).back())};
    if (const auto* reduce = node.as<prim::Reduce>()) {
      const Index axes = axes_of(reduce->extents, static_cast<int>(node.shape.size()));
      for (const Expr extent : reduce->extents)
        nest.reduced.push_back(nest.new_loop(placement.flattened(extent)));
      nest.substitute(axes, axes_of(nest.reduced));
      std::erase_if(nest.reduced, [](const Loop& loop) { return loop.extent.is(1); });
      nest.is_reduction = true;
      statement.combine = reduce->reducer;
      sort_reduced_loops(nest);
    }
    open_loops(nest, node.shape, placement.orders.at(id));
  }
  if (std::ranges::any_of(nest.loops, [](const Loop& loop) { return loop.extent.is(0); })) return {};
  if (statement.mask.is_false()) return {};

  nest.may_transpose = options.transposes && !nest.is_reduction && !nest.is_serial;
  normalise_loops(nest);
  if (nest.is_reduction && reduces_along_rows(nest, options)) {
    nest.rows = product(extents_of(nest.loops));
  } else if (nest.is_reduction && !unrolls(nest, graph.costs->unrolled_terms)) {
    lengthen_columns(nest, options);
  }
  if (nest.is_reduction || node.is<prim::Check>() || node.is<prim::Scatter>()) return {std::move(nest)};
  std::vector<Nest> parts;
  for (Nest& part : split_short_runs(std::move(nest), options.interleaved))
    std::ranges::move(split_joins(std::move(part)), std::back_inserter(parts));
  return parts;
}

}  // namespace ingot
