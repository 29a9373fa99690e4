// Decides which maps are stored and which are recomputed where they are read.
#include <algorithm>
#include <set>

#include "compiler/expr/index_algebra.h"
#include "compiler/schedule/copies.h"
#include "compiler/schedule/estimate.h"
#include "compiler/schedule/in_place.h"

namespace ingot {
namespace {

// How a tensor is read, looking through views.
struct Usage {
  int readers = 0;
  double reads = 0;  // Of single elements, by estimate.
  bool is_library_operand = false;
};

double points_of(const Node& node) {
  if (const auto* scatter = node.as<prim::Scatter>()) return estimate_product(scatter->domain);
  const auto* reduce = node.as<prim::Reduce>();
  return estimate_product(node.shape) * (reduce == nullptr ? 1 : estimate_product(reduce->extents));
}

bool only_widens(const Node& node) {
  const auto* map = node.as<prim::Map>();
  if (map == nullptr || map->is_stored || map->value.op() != Op::cast) return false;
  const Expr source = map->value.operand(0);
  return source.op() == Op::load && same(source.subscripts(), axes_of(node.shape)) &&
         source.mask().is_true() && byte_size(source.dtype()) < byte_size(node.dtype);
}

class Inliner {
 public:
  Inliner(Graph& graph, const Copies& copies, const ScheduleOptions& options)
      : graph_(graph),
        copies_(copies),
        options_(options),
        timeline_(graph, copies),
        usage_(graph.nodes.size()),
        is_inlined_(graph.nodes.size()) {}

  InlinedMaps run() {
    const std::vector<NodeId> order = all_nodes(graph_, graph_.body);
    std::for_each(order.rbegin(), order.rend(), [&](NodeId id) { count_reads(id); });
    for (const NodeId id : order) note_overwritten(id);
    InlinedMaps inlined_maps(graph_.nodes.size());
    std::vector<bool> was_view(graph_.nodes.size());
    for (const NodeId id : order) {
      Node& node = graph_.nodes[id];
      was_view[id] = is_view(node);
      for (const NodeId operand : operands_of(node)) {
        if (!is_inlined_[operand]) continue;
        std::ranges::copy(was_view[operand] ? inlined_maps[operand] : std::vector{operand},
                          std::back_inserter(inlined_maps[id]));
      }
      const bool was_free = is_free(id);
      substitute_producers(node);
      is_inlined_[id] = (was_free || should_inline(node, usage_[id])) && !outlives_its_source(id);
    }
    drop_inlined(graph_.body);
    return inlined_maps;
  }

 private:
  // Whether its readers may as well read its source. If either must be stored, the narrower one is.
  bool is_free(NodeId id) const {
    return is_view(graph_[id]) ||
           (options_.fuses && only_widens(graph_[id]) && !usage_[id].is_library_operand);
  }

  void count_reads(NodeId id) {
    const Node& node = graph_[id];
    const auto copy = copies_.find(id);
    const bool is_operand = copy != copies_.end() && copy->second.role == Copy::Role::operand;
    const Usage added = is_free(id) ? usage_[id] : Usage{1, points_of(node), is_operand};
    for (const Expr expr : expressions_of(node)) {
      for (const Expr read : collect(expr, Op::load)) {
        Usage& usage = usage_[read.source()];
        // A masked load, as in a concatenation, tends to cover its source once.
        const double reads = read.mask().is_true() || !node.is<prim::Map>()
                                 ? added.reads
                                 : std::min(added.reads, estimate_product(graph_[read.source()].shape));
        usage = {usage.readers + added.readers, usage.reads + reads,
                 usage.is_library_operand || added.is_library_operand};
      }
    }
  }

  void note_overwritten(NodeId id) {
    const auto* scatter = graph_[id].as<prim::Scatter>();
    if (scatter == nullptr) return;
    for (auto source = source_of_copy(graph_[scatter->target]); source;) {
      if (timeline_.may_overwrite(*source, id)) overwriters_.emplace(*source, id);
      source = is_view(graph_[*source]) ? source_of_copy(graph_[*source]) : std::nullopt;
    }
  }

  // Whether the map holds a part of a tensor for longer than a scatter would keep it. Inlining it would make
  // the scatter copy the whole tensor.
  bool outlives_its_source(NodeId id) const {
    if (overwriters_.empty()) return false;
    const Node& node = graph_[id];
    return std::ranges::any_of(operands_of(node), [&](NodeId source) {
      const auto overwriter = overwriters_.find(source);
      return overwriter != overwriters_.end() && timeline_.is_read_after(id, overwriter->second) &&
             is_small_part(node.shape, graph_[source].shape);
    });
  }

  Expr inlined(Expr expr) const {
    if (!expr.has_load()) return expr;
    return rewrite_upward(expr, [&](Expr part) {
      if (part.op() != Op::load || !is_inlined_[part.source()]) return part;
      const Node& producer = graph_[part.source()];
      Index index;
      for (const Expr subscript : part.subscripts()) index.push_back(recombine(subscript));
      const Expr value = std::get<prim::Map>(producer.primitive).value;
      return mask_loads(substitute(value, axes_of(producer.shape), index), part.mask());
    });
  }

  void substitute_producers(Node& node) const {
    // An axis is known by its extent, so one whose extent changes has to be renamed.
    if (auto* reduce = std::get_if<prim::Reduce>(&node.primitive)) {
      const int rank = static_cast<int>(node.shape.size());
      const Index old_axes = axes_of(reduce->extents, rank);
      for (Expr& extent : reduce->extents) extent = inlined(extent);
      reduce->value = inlined(substitute(reduce->value, old_axes, axes_of(reduce->extents, rank)));
    } else {
      transform_expressions(node, [&](Expr expr) { return inlined(expr); });
    }
  }

  bool should_inline(const Node& node, const Usage& usage) const {
    const auto* map = node.as<prim::Map>();
    if (map == nullptr || map->is_stored) return false;
    if (is_view(node) || map->value.is_constant()) return !is_broadcast_operand(node, usage);
    constexpr int largest_body = 400;
    constexpr int most_joined_parts = 4;
    const int cost = cost_of(map->value);
    const Exprs loads = collect(map->value, Op::load);
    std::set<Expr, ExprOrder> masks;
    for (const Expr read : loads) {
      if (!read.mask().is_true()) masks.insert(read.mask());
    }
    const bool has_pairs = masks.size() <= 2 && !node.shape.empty() && node.shape.back().is(2);
    const bool joins_pairs = options_.interleaved >= 2 && has_pairs;
    const auto masked =
        joins_pairs ? 0 : std::ranges::count_if(loads, [](Expr read) { return !read.mask().is_true(); });
    if (!options_.fuses || cost > largest_body || masked > most_joined_parts) return false;

    // An epilogue stores its value in place of the product, which is free.
    const bool could_be_epilogue = std::ranges::any_of(
        loads, [&](Expr read) { return contract_of(graph_[read.source()]).takes_epilogue; });
    const int readers_of_an_element = has_pairs && !masks.empty() ? (usage.readers + 1) / 2 : usage.readers;
    if (could_be_epilogue && readers_of_an_element > 1) return false;
    if (!is_reread(node, usage)) return true;
    return !usage.is_library_operand && !could_be_epilogue && cost <= graph_.costs->recomputed_work &&
           std::ssize(loads) <= graph_.costs->recomputed_loads;
  }

  static bool is_reread(const Node& node, const Usage& usage) {
    return usage.reads > 1.5 * estimate_product(node.shape);
  }

  static bool is_broadcast_operand(const Node& node, const Usage& usage) {
    return !is_view(node) && usage.is_library_operand && is_reread(node, usage);
  }

  void drop_inlined(Block& block) {
    std::erase_if(block.nodes, [&](NodeId id) { return is_inlined_[id]; });
    for (const NodeId id : block.nodes) {
      for (Block* inner : blocks_of(graph_.nodes[id])) drop_inlined(*inner);
    }
  }

  Graph& graph_;
  const Copies& copies_;
  const ScheduleOptions& options_;
  Timeline timeline_;
  std::map<NodeId, NodeId> overwriters_;  // The scatter that may change a tensor in place.
  std::vector<Usage> usage_;
  std::vector<bool> is_inlined_;
};

}  // namespace

InlinedMaps inline_maps(Graph& graph, const Copies& copies, const ScheduleOptions& options) {
  return Inliner(graph, copies, options).run();
}

}  // namespace ingot
