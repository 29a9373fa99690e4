// A check that needs what the call has written, such as a sampler's, cannot go before the writes. So the call
// keeps what it overwrites, puts that back if a check fails, and refuses only then.
#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "compiler/graph/compose.h"
#include "compiler/graph/operation.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/writes.h"

namespace ingot {
namespace {

class Undoer {
 public:
  Undoer(Graph& graph, std::vector<NodeId> checks)
      : graph_(graph), checks_(std::move(checks)), builder_(graph) {
    for (const Mutation& mutation : graph.mutations) {
      const auto scatters = scatters_of(mutation, builder_);
      in_place_.push_back(scatters);
      if (scatters) unsaved_.insert(scatters->begin(), scatters->end());
    }
  }

  void run() {
    const std::vector<NodeId> order = std::exchange(graph_.body.nodes, {});
    for (const NodeId id : std::ranges::subrange(std::ranges::find(order, checks_.back()), order.end()))
      unsaved_.erase(id);
    for (const NodeId id : order) {
      if (unsaved_.contains(id) || saved_.contains(id)) save_what_can_be();
      builder_.set_origin(graph_[id].origin);
      std::ranges::count(checks_, id) > 0 ? judge(id) : add(id);
    }
    for (size_t i = 0; i < graph_.mutations.size(); ++i) undo(graph_.mutations[i], in_place_[i]);
    for (const auto& [check, origin] : refusals_) {
      builder_.set_origin(origin);
      builder_.append(check);
    }
  }

 private:
  Expr passes() const { return passes_->at({}); }

  void add(NodeId id) {
    const auto writes_it = [&](const auto& scatters) {
      return scatters && std::ranges::count(*scatters, id) > 0;
    };
    if (passes_ && std::ranges::any_of(in_place_, writes_it)) {
      Expr& mask = std::get<prim::Scatter>(graph_.nodes[id].primitive).mask;
      mask = mask && passes();
    }
    builder_.adopt(id);
    defined_.insert(id);
  }

  // As early as can be, so that one kernel saves for all layers.
  void save_what_can_be() {
    std::erase_if(unsaved_, [&](NodeId id) {
      const prim::Scatter scatter = *graph_[id].as<prim::Scatter>();
      const Expr old = mask_loads(builder_.tensor(scatter.target).at(scatter.index), scatter.mask);
      const auto is_defined = [&](Expr read) { return defined_.contains(read.source()); };
      if (!std::ranges::all_of(collect(old, Op::load), is_defined)) return false;
      builder_.set_origin(graph_[id].origin);
      saved_[id] = stored(builder_.map(scatter.domain, [&](const Index& point) {
        return substitute(old, axes_of(scatter.domain), point);
      }));
      return true;
    });
  }

  void judge(NodeId id) {
    const prim::Check check = *graph_[id].as<prim::Check>();
    const Expr count = product(check.domain), none = integer(Interval::highest, DType::i64);
    const auto at = [&](Expr expr, const Index& point) {
      return substitute(expr, axes_of(check.domain), point);
    };
    const Tensor first_failure =
        builder_.reduce(Reducer::min, {}, check.domain, [&](const Index&, const Index& point) {
          return select(at(check.condition, point), none,
                        cast(flatten_index(point, check.domain), DType::i64));
        });
    const Index point =
        unflatten_index(subscript(first_failure.at({}), max(count, 1), Negative::refused), check.domain);
    prim::Check refusal{{}, first_failure.at({}) == none, {}, check.message, /*follows_undo=*/true};
    if (!check.shown.is_null()) {
      const Expr shown = mask_loads(at(check.shown, point), count > 0);
      refusal.shown = stored(builder_.map({}, [&](const Index&) { return shown; })).at({});
    }
    refusals_.emplace_back(refusal, graph_[id].origin);
    if (id != checks_.back()) return;
    Expr all = boolean(true);
    for (const auto& each : refusals_) all = all && each.first.condition;
    passes_ = stored(builder_.map({}, [&](const Index&) { return all; }));
  }

  void undo(Mutation& mutation, const std::optional<std::vector<NodeId>>& scatters) {
    const Tensor target = builder_.tensor(mutation.target);
    Tensor value = builder_.tensor(mutation.value);
    builder_.set_origin(value.node().origin);
    if (!scatters) {
      mutation.value =
          elementwise(value, target, [&](Expr next, Expr old) { return select(passes(), next, old); }).id();
      return;
    }
    for (const NodeId id : *scatters) {
      if (!saved_.contains(id)) continue;
      const prim::Scatter scatter = *graph_[id].as<prim::Scatter>();
      const auto restore = [&](const Index& point) {
        const auto at = [&](Expr expr) { return substitute(expr, axes_of(scatter.domain), point); };
        Index place;
        std::ranges::transform(scatter.index, std::back_inserter(place), at);
        return Write{place, saved_.at(id).at(point), at(scatter.mask) && !passes()};
      };
      // Points that share a place have saved the same value, so their order does not matter.
      value = builder_.scatter(reshape(before_reshaping(value), graph_[id].shape), scatter.domain,
                               {.is_unique = true}, restore);
    }
    mutation.value = reshape(value, target.shape()).id();
  }

  Graph& graph_;
  std::vector<NodeId> checks_;
  Builder builder_;
  std::vector<std::optional<std::vector<NodeId>>> in_place_;  // By mutation.
  std::set<NodeId> defined_, unsaved_;
  std::map<NodeId, Tensor> saved_;  // By scatter.
  std::vector<std::pair<prim::Check, std::shared_ptr<const Origin>>> refusals_;
  std::optional<Tensor> passes_;
};

}  // namespace

void undo_before_refusing(Graph& graph) {
  const std::vector<bool> follows_write = find_writes_and_dependents(graph);
  const std::vector<NodeId>& order = graph.body.nodes;
  std::vector<NodeId> checks;
  for (auto id = std::ranges::find_if(order, [&](NodeId each) { return follows_write[each]; });
       id != order.end(); ++id) {
    const Node& node = graph[*id];
    // The host must not act on what a failed check would have stopped.
    const auto* composite = node.as<prim::Composite>();
    if (is_host_step(node) || (composite != nullptr && !composite->operation->is_pure())) return;
    if (node.is<prim::Check>()) checks.push_back(*id);
  }
  if (checks.empty()) return;
  Undoer(graph, std::move(checks)).run();
  remove_dead_code(graph);
}

}  // namespace ingot
