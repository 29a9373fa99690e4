#include "compiler/schedule/copies.h"

#include <utility>

namespace ingot {
namespace {

class CopyInserter {
 public:
  explicit CopyInserter(Graph& graph) : graph_(graph) {}

  Copies run() {
    Block& body = graph_.body;
    for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
      if (graph_.outputs[i].scalar.is_null()) pending_outputs_.emplace(graph_.outputs[i].node, i);
    }
    fill(body, {});
    while (!pending_outputs_.empty()) fill_outputs(pending_outputs_.begin()->first);
    update_together(body, graph_.mutations);
    return std::move(copies_);
  }

 private:
  using Shared = std::multimap<NodeId, NodeId>;  // The copies of each tensor.

  NodeId append(Block& block, Node node) {
    graph_.nodes.push_back(std::move(node));
    return block.nodes.emplace_back(static_cast<NodeId>(graph_.nodes.size() - 1));
  }

  NodeId copy(Block& block, NodeId source, const Copy& purpose) {
    const Node& original = graph_[source];
    const prim::Map same_elements{load(source, original.dtype, axes_of(original.shape)), true};
    const NodeId id = append(block, {same_elements, original.shape, original.dtype, original.origin});
    copies_.emplace(id, purpose);
    return id;
  }

  // Outputs are filled as early as they can be, so that their sources need not be kept.
  void fill_outputs(NodeId id) {
    const auto* map = graph_[id].as<prim::Map>();
    for (auto entry = pending_outputs_.extract(id); entry; entry = pending_outputs_.extract(id)) {
      const Copy purpose{.role = Copy::Role::output, .position = entry.mapped()};
      const bool is_itself_the_copy = map != nullptr && map->is_stored && copies_.emplace(id, purpose).second;
      if (!is_itself_the_copy) copy(graph_.body, id, purpose);
    }
  }

  // Every new value is safe before any old one is overwritten, so values may swap.
  void update_together(Block& block, std::vector<Mutation> updates) {
    for (Mutation& update : updates) {
      update.value = copy(block, update.value, {.role = Copy::Role::next_value, .partner = update.target});
    }
    for (const Mutation& update : updates) {
      copy(block, update.value, {.role = Copy::Role::update, .partner = update.target});
    }
  }

  void finish_branch(Block& branch, const prim::Cond& cond, const Node& owner) {
    for (size_t i = 0; i < cond.results.size(); ++i) {
      const Shape& common = graph_[cond.results[i]].shape;
      const Shape& own = graph_[branch.results[i]].shape;
      for (size_t d = 0; d < own.size(); ++d) {
        if (!same(common[d], own[d]))
          append(branch, {prim::Bind{common[d], own[d]}, {}, DType::boolean, owner.origin});
      }
    }
    for (size_t i = 0; i < cond.results.size(); ++i) {
      copy(branch, branch.results[i], {.role = Copy::Role::first_value, .partner = cond.results[i]});
    }
    branch.results.clear();
  }

  void finish_loop(Block& outside, prim::While& loop) {
    std::vector<Mutation> updates;
    for (size_t i = 0; i < loop.carried.size(); ++i) {
      copy(outside, loop.initial[i], {.role = Copy::Role::first_value, .partner = loop.carried[i]});
      updates.push_back({loop.carried[i], loop.body.results[i]});
    }
    update_together(loop.body, updates);
    loop.initial.clear();
    loop.body.results.clear();
  }

  void copy_operands(Block& block, Node& node, Shared& shared) {
    const Contract contract = contract_of(node);
    size_t position = 0;
    for (NodeId* operand : whole_operands_of(node)) {
      const Demand demand = node.is<prim::Item>() ? Demand{} : contract.demand(position++);
      auto [known, end] = shared.equal_range(*operand);
      while (known != end && copies_.at(known->second).demand != demand) ++known;
      if (known == end) {
        known =
            shared.emplace(*operand, copy(block, *operand, {.role = Copy::Role::operand, .demand = demand}));
      }
      *operand = known->second;
    }
  }

  void fill(Block& block, Shared shared) {
    for (const NodeId id : std::exchange(block.nodes, {})) {
      Node& node = graph_.nodes[id];
      for (Block* inner : blocks_of(node)) fill(*inner, shared);
      if (auto* cond = std::get_if<prim::Cond>(&node.primitive)) {
        finish_branch(cond->then_block, *cond, node);
        finish_branch(cond->else_block, *cond, node);
      } else if (auto* loop = std::get_if<prim::While>(&node.primitive)) {
        finish_loop(block, *loop);
      } else if (auto* scatter = std::get_if<prim::Scatter>(&node.primitive)) {
        scatter->target = copy(block, scatter->target, {.role = Copy::Role::scatter_target, .partner = id});
      } else if (!node.is<prim::Result>()) {
        copy_operands(block, node, shared);
      }
      block.nodes.push_back(id);
      if (&block == &graph_.body) fill_outputs(id);
    }
  }

  Graph& graph_;
  Copies copies_;
  std::multimap<NodeId, int> pending_outputs_;
};

}  // namespace

Copies insert_copies(Graph& graph) { return CopyInserter(graph).run(); }

}  // namespace ingot
