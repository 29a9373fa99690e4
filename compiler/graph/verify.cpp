// The rules that every pass must leave intact.
#include <fmt/core.h>

#include <algorithm>

#include "compiler/graph/graph.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

class Verifier {
 public:
  Verifier(const Graph& graph, std::string_view stage)
      : graph_(graph), stage_(stage), is_visible_(graph.nodes.size()) {}

  void run() {
    check_block(graph_.body);
    id_ = -1;
    for (const GraphInput& input : graph_.inputs) expect_visible(input.node);
    for (const GraphOutput& output : graph_.outputs) {
      if (output.scalar.is_null()) expect_visible(output.node);
    }
    for (const auto [target, value] : graph_.mutations) {
      expect_visible(value);
      expect(graph_[target].is<prim::Input>() || graph_[target].is<prim::State>(),
             "only inputs and state can be mutated");
      expect_alike(target, value);
    }
  }

 private:
  void expect(bool holds, std::string_view rule) const {
    if (holds) return;
    const std::string place =
        id_ < 0 ? "its outputs" : fmt::format("t{} ({})", id_, graph_[id_].origin->operation);
    throw InternalError(fmt::format("after {}, the graph breaks a rule at {}: {}", stage_, place, rule));
  }

  void expect_visible(NodeId id) const {
    expect(id >= 0 && id < std::ssize(is_visible_) && is_visible_[id],
           "a tensor must be defined before it is read, in its block or one around it");
  }

  void expect_alike(NodeId a, NodeId b) const {
    expect(graph_[a].dtype == graph_[b].dtype && graph_[a].shape.size() == graph_[b].shape.size(),
           "a tensor and what takes its place must agree in type and rank");
  }

  void check_loads(Expr expr) const {
    for (const Expr read : collect(expr, Op::load)) {
      expect_visible(read.source());
      const Node& source = graph_[read.source()];
      expect(read.dtype() == source.dtype && read.subscripts().size() == source.shape.size(),
             "a load must have its tensor's type and rank");
    }
  }

  void show(const std::vector<NodeId>& ids, bool is_visible) {
    for (const NodeId id : ids) is_visible_[id] = is_visible;
  }

  void check_inner(const Block& block, const std::vector<NodeId>& placeholders) {
    const NodeId owner = id_;
    check_block(block);
    id_ = owner;
    expect(block.results.size() == placeholders.size(), "a block must give one tensor for each result");
    for (size_t i = 0; i < placeholders.size(); ++i) {
      expect_visible(block.results[i]);
      expect_alike(block.results[i], placeholders[i]);
    }
  }

  void check_control_flow(const Node& node) {
    if (const auto* cond = node.as<prim::Cond>()) {
      for (const Block* branch : blocks_of(node)) {
        check_inner(*branch, cond->results);
        show(branch->nodes, false);
      }
      show(cond->results, true);
    } else if (const auto* loop = node.as<prim::While>()) {
      for (const NodeId initial : loop->initial) expect_visible(initial);
      show(loop->carried, true);
      check_inner(loop->test, {});
      check_inner(loop->body, loop->carried);
      for (const auto* ids : {&loop->test.nodes, &loop->body.nodes, &loop->carried}) show(*ids, false);
      show(loop->results, true);
    }
  }

  void check_node(const Node& node) {
    expect(!node.is<prim::Placeholder>() && !is_visible_[id_], "a node must stand in one block, once");
    expect(node.dtype != DType::index, "no tensor has the type of sizes");
    expect(std::ranges::all_of(node.shape,
                               [](Expr size) { return size.dtype() == DType::index && !size.has_load(); }),
           "a size must be an index that the host can compute");
    for (const Expr expr : expressions_of(node)) check_loads(expr);
    if (!blocks_of(node).empty()) return check_control_flow(node);
    for (const NodeId operand : whole_operands_of(node)) expect_visible(operand);
    if (const auto* map = node.as<prim::Map>())
      expect(map->value.dtype() == node.dtype, "a map must have its value's type");
    if (const auto* scatter = node.as<prim::Scatter>()) expect_alike(scatter->target, id_);
    if (const auto* result = node.as<prim::Result>()) {
      const auto* composite = graph_[result->composite].as<prim::Composite>();
      expect(composite != nullptr && result->position > 0 &&
                 result->position <= std::ssize(composite->further_results),
             "a further result must be one that its composite has");
    }
  }

  void check_block(const Block& block) {
    for (const NodeId id : block.nodes) {
      id_ = id;
      check_node(graph_[id]);
      is_visible_[id] = true;
    }
  }

  const Graph& graph_;
  std::string_view stage_;
  std::vector<bool> is_visible_;  // By NodeId.
  NodeId id_ = -1;                // The node being checked.
};

}  // namespace

void verify(const Graph& graph, std::string_view stage) { Verifier(graph, stage).run(); }

}  // namespace ingot
