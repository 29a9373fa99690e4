// A cache is a buffer that starts as zeros and is written a few positions at a time. Paged caches are
// interleaved, with the position outermost, so that what a state holds is one run of memory. Positions are
// data, so each call checks that its own are writable: see kernels/states.h.
#include <algorithm>
#include <array>
#include <utility>

#include "compiler/graph/compose.h"
#include "compiler/graph/operation.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/writes.h"
#include "kernels/states.h"

namespace ingot {
namespace {

int64_t count_of(const Shape& shape) { return product(shape).range().high; }

Expr position_written(const Node& scatter, const Node& cache, int axis) {
  return reshaped_index(scatter.as<prim::Scatter>()->index, scatter.shape, cache.shape)[axis];
}

// The longest axis that the scatter does not run along whole. Elements after it must fill whole vectors.
std::optional<int> axis_of_positions(const Node& scatter, const Node& cache) {
  constexpr int64_t vector_bytes = 16, fewest_positions = 1024;
  const Shape& shape = cache.shape;
  const int axis = static_cast<int>(
      std::ranges::max_element(shape, {}, [](Expr size) { return size.range().high; }) - shape.begin());
  if (shape.empty() || shape[axis].range().high < fewest_positions) return std::nullopt;
  const Expr position = position_written(scatter, cache, axis);
  const bool is_whole = position.op() == Op::axis && position.range().high + 1 == shape[axis].range().high;
  const int64_t inner = count_of({shape.begin() + axis + 1, shape.end()});
  if (is_whole || inner * byte_size(cache.dtype) % vector_bytes != 0) return std::nullopt;
  return axis;
}

struct Cache {
  const Node* node = nullptr;  // In one of the graphs.
  std::optional<int> axis;
  bool is_possible = true;

  int64_t capacity() const { return node->shape[*axis].range().high; }
  int64_t bytes() const { return count_of(node->shape) * byte_size(node->dtype); }
};
using Caches = std::map<std::string, Cache>;

void note_buffers(Graph& graph, Caches& caches) {
  for (const NodeId id : graph.body.nodes) {
    const auto* state = graph[id].as<prim::State>();
    if (state == nullptr) continue;
    Cache& cache = caches[state->name];
    if (cache.node == nullptr) cache.node = &graph[id];
    cache.is_possible &= state->keys.empty() && cache.node->dtype == graph[id].dtype &&
                         same(cache.node->shape, graph[id].shape);
  }
  Builder builder(graph);
  for (const Mutation& mutation : graph.mutations) {
    const auto* state = graph[mutation.target].as<prim::State>();
    const auto scatters = state != nullptr ? scatters_of(mutation, builder) : std::nullopt;
    if (scatters && !scatters->empty() && !caches[state->name].axis)
      caches[state->name].axis = axis_of_positions(graph[scatters->back()], graph[mutation.target]);
  }
}

// Those of the capacity that has the most bytes.
Caches find_caches(const std::vector<Graph*>& graphs) {
  Caches caches;
  for (Graph* graph : graphs) note_buffers(*graph, caches);
  std::erase_if(caches, [](const auto& each) {
    const Cache& cache = each.second;
    return !cache.is_possible || !cache.axis || !is_all_zero(cache.node->as<prim::State>()->initial);
  });
  std::map<int64_t, int64_t> bytes;
  for (const auto& [name, cache] : caches) bytes[cache.capacity()] += cache.bytes();
  const auto most = std::ranges::max_element(bytes, {}, [](const auto& each) { return each.second; });
  std::erase_if(caches, [&](const auto& each) { return each.second.capacity() != most->first; });
  return caches;
}

Paging paging_of(const Cache& cache, int64_t position_bytes) {
  const Exprs strides = dense_strides(with(cache.node->shape, *cache.axis, 1));
  return {*cache.axis, with(strides, *cache.axis, position_bytes / byte_size(cache.node->dtype))};
}

const Paging* paging_in(const Node& node) {
  const auto* state = node.as<prim::State>();
  return state != nullptr && state->paging ? &*state->paging : nullptr;
}

class PositionChecker {
 public:
  PositionChecker(Graph& graph, int64_t capacity) : graph_(graph), builder_(graph), capacity_(capacity) {}

  // Where the checks cannot do, each call has all positions made writable.
  void run() {
    const bool suits = note_scatters();
    if (suits && caches_.empty()) return;
    const std::vector<NodeId> unchecked = graph_.body.nodes;
    if (suits && add_checks()) return;
    graph_.body.nodes = unchecked;
    graph_.paged_positions = capacity_;
  }

 private:
  bool note_scatters() {
    for (const Mutation& mutation : graph_.mutations) {
      const Node& cache = graph_[mutation.target];
      const Paging* paging = paging_in(cache);
      if (paging == nullptr) continue;
      const auto scatters = scatters_of(mutation, builder_);
      if (!scatters) return false;
      Expr points = 0;
      for (const NodeId id : *scatters) {
        caches_[id] = mutation.target;
        points = points + product(graph_[id].as<prim::Scatter>()->domain);
      }
      graph_.paged_positions =
          max(graph_.paged_positions, ceil_div(points, product(without(cache.shape, paging->axis))));
    }
    return true;
  }

  // Whether they can all come before the call leaves a trace, so that it may start again.
  bool add_checks() {
    const size_t first_new = graph_.nodes.size();
    for (const NodeId id : std::exchange(graph_.body.nodes, {})) {
      if (caches_.contains(id)) check(graph_[id], graph_[caches_.at(id)]);
      builder_.adopt(id);
    }
    check_before_writing(graph_);
    const std::vector<bool> follows_write = find_writes_and_dependents(graph_);
    bool has_trace = false;
    for (const NodeId id : all_nodes(graph_, graph_.body)) {
      if (has_trace && std::cmp_greater_equal(id, first_new)) return false;
      const auto* composite = graph_[id].as<prim::Composite>();
      has_trace |= follows_write[id] || (composite != nullptr && !composite->operation->is_pure());
    }
    return true;
  }

  void check(const Node& node, const Node& cache) {
    const prim::Scatter& scatter = *node.as<prim::Scatter>();
    builder_.set_origin(node.origin);
    if (!writable_) {
      const std::array<int64_t, 2> all{0, capacity_};
      writable_ = builder_.state(Bytes::of(all), DType::i64, {2}, writable_positions);
    }
    const Expr position =
        mask_loads(cast(position_written(node, cache, paging_in(cache)->axis), DType::i64), scatter.mask);
    const Expr holds = !scatter.mask || (writable_->at({0}) <= position && position < writable_->at({1}));
    const Index axes = axes_of(scatter.domain);
    Index used;
    Shape domain;
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].is_constant() || !contains(holds, axes[i])) continue;
      used.push_back(axes[i]);
      domain.push_back(scatter.domain[i]);
    }
    builder_.check(
        domain, [&](const Index& i) { return substitute(holds, used, i); },
        [&](const Index& i) { return substitute(position, used, i); }, {unwritable_position});
  }

  Graph& graph_;
  Builder builder_;
  int64_t capacity_;
  std::map<NodeId, NodeId> caches_;  // By scatter.
  std::optional<Tensor> writable_;
};

}  // namespace

void page_caches(const std::vector<Graph*>& graphs, int64_t least_bytes) {
  const Caches caches = find_caches(graphs);
  int64_t bytes = 0;
  for (const auto& [name, cache] : caches) bytes += cache.bytes();
  if (caches.empty() || bytes < least_bytes) return;
  const int64_t capacity = caches.begin()->second.capacity();
  for (Graph* graph : graphs) {
    for (const NodeId id : graph->body.nodes) {
      auto* state = std::get_if<prim::State>(&graph->nodes[id].primitive);
      if (state != nullptr && caches.contains(state->name))
        state->paging = paging_of(caches.at(state->name), bytes / capacity);
    }
    PositionChecker(*graph, capacity).run();
  }
}

}  // namespace ingot
