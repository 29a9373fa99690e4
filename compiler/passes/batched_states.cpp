#include "compiler/passes/batched_states.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/graph/batching.h"
#include "compiler/graph/compose.h"
#include "compiler/graph/operation.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/writes.h"
#include "compiler/support/error.h"
#include "kernels/states.h"

namespace ingot {
namespace {

constexpr int64_t all_elements = int64_t{1} << 56;  // No address is higher.

// Refuses, in words for `inspect`, what has no batched form.
[[noreturn]] void refuse(const Node& node, std::string_view why) {
  throw UserError("{} {}{}", node.origin->operation, why,
                  node.origin->source.empty() ? "" : ", at " + node.origin->source);
}

class Batcher {
 public:
  explicit Batcher(Graph& graph)
      : graph_(graph),
        order_(std::exchange(graph.body.nodes, {})),
        builder_(graph),
        batch_(builder_, symbol("states", DType::index, {.low = 1}, typical_rows)) {}

  void run() {
    add_inputs();
    const std::vector<Mutation> mutations = std::exchange(graph_.mutations, {});
    for (const Mutation& mutation : mutations) note_writes_in_place(mutation);
    for (const NodeId id : order_) add(builder_.tensor(id));
    for (GraphOutput& output : graph_.outputs) {
      if (!output.scalar.is_null()) throw UserError("it returns a Python number");
      output.node = batch_.all_rows(builder_.tensor(output.node)).id();
    }
    for (const Mutation& mutation : mutations) finish(mutation);
  }

 private:
  static constexpr int typical_rows = 16;

  struct Memory {
    Tensor first, latest;
    bool is_written_in_place = false;
  };

  // The runtime has seen to it that the inputs' first sizes are the number of states.
  void add_inputs() {
    for (const GraphInput& input : std::exchange(graph_.inputs, {})) {
      if (input.is_scalar) throw UserError("its input {} is a Python number", input.name);
      const Node& node = graph_[input.node];
      builder_.set_origin(node.origin);
      batch_.define(
          input.node,
          builder_.input(input.name, node.dtype, inserted(node.shape, 0, batch_.size()),
                         inserted(input.sizes, 0, symbol(input.name + ".rows", DType::index, {.low = 0}))));
      graph_.inputs.back().is_complex = input.is_complex;
    }
    addresses_ = builder_.input("states", DType::i64, {batch_.size()}, {batch_.size()});
  }

  void note_writes_in_place(const Mutation& mutation) {
    if (!graph_[mutation.target].is<prim::State>()) return;
    const auto scatters = scatters_of(mutation, builder_);
    if (!scatters) return;
    memories_[mutation.target].is_written_in_place = true;
    for (const NodeId id : *scatters) written_states_[id] = mutation.target;
  }

  // `one` is `state`, or a later value of it in any shape.
  Index place_of(Expr row, const Index& index, Tensor one, NodeId state) const {
    const int64_t unit = state_unit / byte_size(one.dtype());
    Expr place = flatten_index(index, one.shape());
    if (const auto& paging = graph_[state].as<prim::State>()->paging) {
      const Index own = reshaped_index(index, one.shape(), graph_[state].shape);
      place = std::inner_product(own.begin(), own.end(), paging->strides.begin(), Expr(0));
    }
    return {subscript(addresses_.at({row}), all_elements / state_unit, Negative::refused) * unit + place};
  }

  void define_in(Tensor memory, Tensor one, NodeId state) {
    batch_.define(one.id(), builder_.map(inserted(one.shape(), 0, batch_.size()), [&](const Index& i) {
      return memory.at(place_of(i[0], without(i, 0), one, state));
    }));
  }

  void add(Tensor x) {
    const Node& node = x.node();
    builder_.set_origin(node.origin);
    if (node.is<prim::Input>()) return;
    if (!blocks_of(node).empty()) refuse(node, "is control flow");
    if (const auto* state = node.as<prim::State>()) {
      Memory& memory = memories_[x.id()];
      memory.first = memory.latest =
          builder_.append(prim::State{{}, state->name}, {all_elements}, node.dtype);
      return define_in(memory.first, x, x.id());
    }
    if (const auto written = written_states_.find(x.id()); written != written_states_.end()) {
      Tensor& memory = memories_.at(written->second).latest;
      memory = batch_.scatter_into(memory, node, [&](Expr row, const Index& index) {
        return place_of(row, index, x, written->second);
      });
      return define_in(memory, x, written->second);
    }
    const auto* composite = node.as<prim::Composite>();
    if (composite != nullptr && !composite->operation->is_pure()) refuse(node, "is a custom operator");
    if (!batch_.varies(x.id())) return builder_.adopt(x.id());
    if (node.is<prim::Item>()) refuse(node, "takes a number from data");
    if (node.is<prim::Check>()) return check_rows(node);
    try {
      batch_.all_rows(x);
    } catch (const UserError&) {
      refuse(node, "has no batched form");
    }
  }

  // A check shows one number, which here is the row. The runtime then asks that row for its own message.
  void check_rows(const Node& node) {
    const size_t first = graph_.nodes.size();
    batch_.check_all_rows(node);
    auto* const check =
        graph_.nodes.size() > first ? std::get_if<prim::Check>(&graph_.nodes.back().primitive) : nullptr;
    if (check == nullptr) return;
    std::string& text = check->message.text;
    if (!check->shown.is_null()) text.replace(text.find("{}"), 2, "?");
    text.insert(0, "row {}: ");
    check->shown = cast(axes_of(check->domain)[0], DType::i64);
  }

  void finish(const Mutation& mutation) {
    const Tensor target = builder_.tensor(mutation.target),
                 value = batch_.all_rows(builder_.tensor(mutation.value));
    if (target.node().is<prim::Input>())
      return graph_.mutations.push_back({batch_.all_rows(target).id(), value.id()});
    Memory& memory = memories_.at(mutation.target);
    builder_.set_origin(graph_[mutation.value].origin);
    if (!memory.is_written_in_place) {
      memory.latest = builder_.scatter(memory.first, value.shape(), {.is_unique = true}, [&](const Index& i) {
        return Write{place_of(i[0], without(i, 0), target, target.id()), value.at(i)};
      });
    }
    if (memory.latest.id() != memory.first.id())
      graph_.mutations.push_back({memory.first.id(), memory.latest.id()});
  }

  Graph& graph_;
  std::vector<NodeId> order_;
  Builder builder_;
  Batch batch_;
  Tensor addresses_;
  std::map<NodeId, Memory> memories_;        // By state.
  std::map<NodeId, NodeId> written_states_;  // By scatter.
};

}  // namespace

Graph with_batched_states(const Graph& graph) {
  Graph batched = graph;
  Batcher(batched).run();
  remove_dead_code(batched);
  return batched;
}

bool spans_all_states(const Shape& shape) { return shape.size() == 1 && shape[0].is(all_elements); }

}  // namespace ingot
