// Finds the work that depends only on weights, and splits off what is worth doing at compile time.
#include <algorithm>
#include <ranges>

#include "compiler/graph/operation.h"
#include "compiler/passes/passes.h"

namespace ingot {
namespace {

bool is_pure_computation(const Node& node) {
  // A kernel belongs to the target, and the preparation runs on the host.
  if (const auto* composite = node.as<prim::Composite>())
    return composite->operation->is_pure() && composite->implementation == nullptr;
  return !node.is<prim::Input>() && !node.is<prim::State>() && !node.is<prim::Item>() &&
         !node.is<prim::Bind>() && !node.is<prim::Guard>() && blocks_of(node).empty();
}

double count_of(const Shape& shape) {
  double count = 1;
  for (const Expr size : shape) count *= size.as_float().value_or(0);
  return count;
}

double element_count(const Node& node) { return count_of(node.shape); }
double byte_count(const Node& node) { return element_count(node) * bit_width(node.dtype) / 8; }

// Integers may hold a code in each 4 bits.
double most_weights_in(const Node& node) {
  return is_integer(node.dtype) ? 2 * byte_count(node) : element_count(node);
}

// Bounds the time and memory that a small file can take from the compiler. Work beyond it is left to run
// time.
class Allowance {
 public:
  explicit Allowance(const Graph& graph) : graph_(graph) {
    for (const Node& node : graph.nodes) weights_ += node.is<prim::Constant>() ? most_weights_in(node) : 0;
  }

  bool covers(const Node& node) {
    if (node.is<prim::Constant>() || (is_view(node) && !node.as<prim::Map>()->is_stored)) return true;
    const double steps = steps_of(node);
    if (element_count(node) > 0x1p26 + 4 * weights_ || spent_ + steps > 0x1p32 + 256 * weights_) return false;
    spent_ += steps;
    return true;
  }

 private:
  double steps_of(const Node& node) const {
    if (const auto* scatter = node.as<prim::Scatter>())
      return element_count(node) + count_of(scatter->domain);
    if (const auto* composite = node.as<prim::Composite>()) {
      std::vector<Shape> operands;
      for (const NodeId id : composite->operands) operands.push_back(graph_[id].shape);
      return std::max(count_of({composite->operation->work(operands, node.shape)}), element_count(node));
    }
    double each = 1;
    if (const auto* reduce = node.as<prim::Reduce>()) {
      // A window's extent depends on its position, and seldom has a useful bound.
      for (const Expr extent : reduce->extents) each *= extent.as_float().value_or(16);
    }
    return element_count(node) * each;
  }

  const Graph& graph_;
  double weights_ = 0;
  double spent_ = 0;
};

void mark_static(const Graph& graph, const Block& block, std::vector<bool>& is_static, Allowance& allowance) {
  for (const NodeId id : block.nodes) {
    const Node& node = graph[id];
    // What follows a guard that always fails never runs, and may not be safe to run.
    if (const auto* guard = node.as<prim::Guard>(); guard && guard->condition.is_false()) return;
    for (const Block* inner : blocks_of(node)) mark_static(graph, *inner, is_static, allowance);
    if (!is_pure_computation(node) || (node.is<prim::Check>() && &block != &graph.body)) continue;
    is_static[id] =
        std::ranges::all_of(node.shape, &Expr::is_constant) &&
        std::ranges::all_of(operands_of(node), [&](NodeId operand) { return is_static[operand]; }) &&
        std::ranges::all_of(expressions_of(node), [](Expr e) { return collect(e, Op::symbol).empty(); }) &&
        allowance.covers(node);
  }
}

// By NodeId, the bytes of weights behind each static node.
std::vector<double> count_source_bytes(const Graph& graph, const std::vector<NodeId>& static_nodes) {
  std::vector<double> counts(graph.nodes.size());
  for (const NodeId id : static_nodes) {
    double behind = 0;
    for (const NodeId operand : operands_of(graph[id])) behind += counts[operand];
    counts[id] =
        graph[id].is<prim::Constant>() ? byte_count(graph[id]) : std::min(behind, byte_count(graph[id]));
  }
  return counts;
}

bool is_worth_storing(const Graph& graph, const Node& node, const std::vector<double>& source_bytes) {
  // A composite's results are stored or computed together.
  if (const auto* result = node.as<prim::Result>())
    return is_worth_storing(graph, graph[result->composite], source_bytes);
  if (node.is<prim::Constant>() || is_view(node)) return false;
  const auto* map = node.as<prim::Map>();
  if (map != nullptr && map->is_stored) return true;
  if (map != nullptr && !map->value.has_load()) return false;  // Fills and ramps are better left as formulas.
  double behind = 0;
  for (const NodeId operand : operands_of(node)) behind += source_bytes[operand];
  // Positions computed from ramps stay formulas too, which keeps gathers through them contiguous.
  if (map != nullptr && behind == 0 && !is_float(node.dtype)) return false;
  return byte_count(node) <= behind || element_count(node) <= small_table;
}

std::vector<NodeId> nodes_where(const Graph& graph, const std::vector<bool>& is_chosen) {
  std::vector<NodeId> nodes = all_nodes(graph, graph.body);
  std::erase_if(nodes, [&](NodeId id) { return !is_chosen[id]; });
  return nodes;
}

struct Split {
  std::vector<NodeId> results;    // The last worthwhile static nodes on each path to the rest of the program.
  std::vector<bool> is_prepared;  // By NodeId: static, and a result or not needed by the rest.
};

Split choose_split(const Graph& graph, const std::vector<bool>& is_static) {
  const std::vector<double> source_bytes = count_source_bytes(graph, nodes_where(graph, is_static));
  std::vector<bool> is_needed(graph.nodes.size());
  for (const GraphOutput& output : graph.outputs) {
    if (output.scalar.is_null()) is_needed[output.node] = true;
  }
  for (const Mutation& mutation : graph.mutations) is_needed[mutation.value] = true;
  std::vector<NodeId> order = all_nodes(graph, graph.body);
  std::ranges::reverse(order);
  Split split{{}, is_static};
  for (const NodeId id : order) {
    if (is_static[id] && !is_needed[id]) continue;
    if (is_static[id] && is_worth_storing(graph, graph[id], source_bytes)) {
      split.results.push_back(id);
    } else {
      split.is_prepared[id] = false;
      for (const NodeId operand : operands_of(graph[id])) is_needed[operand] = true;
    }
  }
  std::ranges::reverse(split.results);
  return split;
}

void turn_constants_into_inputs(Preparation& preparation) {
  Graph& graph = preparation.graph;
  for (const NodeId id : graph.body.nodes) {
    const auto* constant = graph[id].as<prim::Constant>();
    if (constant == nullptr) continue;
    preparation.arguments.push_back(constant->data);
    graph.inputs.push_back({constant->name, id, {}});
    graph.nodes[id].primitive = prim::Input{static_cast<int>(graph.inputs.size() - 1)};
  }
}

}  // namespace

std::vector<bool> find_static_nodes(const Graph& graph) {
  std::vector<bool> is_static(graph.nodes.size());
  Allowance allowance(graph);
  mark_static(graph, graph.body, is_static, allowance);
  return is_static;
}

std::vector<bool> find_prepared_nodes(const Graph& graph) {
  return choose_split(graph, find_static_nodes(graph)).is_prepared;
}

Preparation split_off_preparation(Graph& graph) {
  const std::vector<bool> is_static = find_static_nodes(graph);
  Preparation preparation;
  preparation.results = choose_split(graph, is_static).results;
  if (preparation.results.empty()) return preparation;
  preparation.graph.nodes = graph.nodes;
  preparation.graph.body.nodes = nodes_where(graph, is_static);
  for (const NodeId id : preparation.results) {
    preparation.graph.outputs.push_back({graph[id].origin->node, id});
    graph.nodes[id].primitive = prim::Constant{{}, graph[id].origin->node};
  }
  remove_dead_code(preparation.graph);
  turn_constants_into_inputs(preparation);

  std::erase_if(graph.body.nodes, [&](NodeId id) { return is_static[id] && graph[id].is<prim::Check>(); });
  remove_dead_code(graph);
  return preparation;
}

}  // namespace ingot
