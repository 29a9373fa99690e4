// Walks the graph in order, putting each nest into an earlier kernel where it can, and lists the host's
// steps.
#include "compiler/schedule/schedule.h"

#include <algorithm>
#include <utility>

#include "compiler/schedule/chains.h"
#include "compiler/schedule/in_place.h"
#include "compiler/schedule/memory.h"
#include "compiler/schedule/nests/fusion.h"
#include "compiler/schedule/nests/prologues.h"
#include "compiler/schedule/nests/small_kernels.h"

namespace ingot {
namespace {

// A step in the making.
struct Pending {
  std::optional<Step> step;    // All but a Launch.
  std::optional<Group> group;  // The kernel of a Launch, or the epilogue of a LibraryCall.
  std::set<BufferId> reads = {};
  bool is_open = false;                          // To more nests.
  BufferId block = -1;                           // Of an epilogue.
  std::vector<std::vector<Pending>> inner = {};  // The two blocks of a Branch or Repeat.
  std::optional<Group> paired_group =
      {};  // Takes the place of an epilogue whose first nest needs both halves.
  bool takes_prologue = false;

  bool join(const Nest& nest) {
    if (!is_open || !group) return false;
    if (group->join(nest)) return true;
    if (!group->members().empty() || !paired_group || !reads_both_halves(nest) || !paired_group->join(nest))
      return false;
    group = std::exchange(paired_group, std::nullopt);
    return true;
  }

  bool reads_both_halves(const Nest& nest) const {
    const BufferId product = step->as<step::LibraryCall>()->result().buffer;
    std::set<Expr, ExprOrder> places;
    for (const Expr read : nest.loads()) {
      if (read.source() == product) places.insert(read.subscripts()[0]);
    }
    return places.size() > 1;
  }
};

// A batch of one has no stride to speak of. Saying so lets equal products share their code.
void forget_unit_batches(Operand& matrices) {
  for (size_t axis = 0; axis + 2 < matrices.sizes.size(); ++axis) {
    if (matrices.sizes[axis].is(1)) matrices.strides[axis] = 0;
  }
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Copies& copies, const InlinedMaps& inlined,
            const ScheduleOptions& options)
      : graph_(graph),
        copies_(copies),
        inlined_(inlined),
        options_(options),
        placement_(place_tensors(graph, copies)) {
    for (const GraphInput& input : graph.inputs) {
      std::ranges::copy(input.sizes, std::back_inserter(program_.entry_symbols));
    }
  }

  Program run() {
    Block work, refusals;
    for (const NodeId id : graph_.body.nodes) {
      const auto* check = graph_[id].as<prim::Check>();
      (check != nullptr && check->follows_undo ? refusals : work).nodes.push_back(id);
    }
    const std::vector<Pending> body = arrange(work, /*is_outermost=*/true), last = arrange(refusals);
    program_.buffers = placement_.buffers;
    program_.body = finish(body);
    for (Step& step : finish(last)) program_.body.emplace_back(std::move(step)).follows_undo = true;
    for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
      if (const Expr value = graph_.outputs[i].scalar; !value.is_null())
        program_.body.push_back({step::Return{i, value}});
    }
    if (options_.fuses && options_.chain_cache > 0) find_chains(program_, options_.chain_cache);
    plan_memory(program_, options_.reuses_memory);
    return std::move(program_);
  }

 private:
  // The steps of one block so far.
  struct Sequence {
    std::vector<Pending> steps;
    size_t first_movable = 0;  // Nothing moves above a host step, which may bind its symbols or guard it.
    std::map<BufferId, size_t> last_writer;
  };

  void note_read(Pending& reader, BufferId buffer) {
    if (reader.reads.insert(buffer).second) ++reader_counts_[buffer];
  }

  void note_nest(Sequence& sequence, size_t position, const Nest& nest) {
    for (const Expr read : nest.loads()) note_read(sequence.steps[position], read.source());
    if (nest.statement.kind != Statement::Kind::store) return;
    size_t& writer = sequence.last_writer.try_emplace(nest.statement.buffer, position).first->second;
    if (writer != position) pinned_.insert(nest.statement.buffer);  // The parts of a join may not all fuse.
    writer = std::max(writer, position);
  }

  // The steps that a nest might join, best first: its latest producer, then later ones that share its loads.
  static std::vector<size_t> candidates_for(const Nest& nest, const Sequence& sequence) {
    std::set<BufferId> touched{nest.statement.buffer};
    for (const Expr read : nest.loads()) touched.insert(read.source());
    std::vector<size_t> candidates;
    size_t earliest = sequence.first_movable;
    for (const BufferId buffer : touched) {
      const auto writer = sequence.last_writer.find(buffer);
      if (writer == sequence.last_writer.end() || writer->second < earliest) continue;
      earliest = writer->second;
      candidates = {earliest};
    }
    constexpr size_t farthest_sibling = 6;
    const size_t count = sequence.steps.size();
    for (size_t i = count;
         i-- > std::max(earliest + candidates.size(), count - std::min(count, farthest_sibling));) {
      const Pending& sibling = sequence.steps[i];
      const bool shares =
          std::ranges::any_of(touched, [&](BufferId buffer) { return sibling.reads.contains(buffer); });
      if (!sibling.step && (shares || nest.loops.empty())) candidates.push_back(i);
    }
    return candidates;
  }

  // A nest that overwrites something keeps its place, so that all earlier readers see the old value.
  void add_nest(Sequence& sequence, const Nest& nest, bool overwrites) {
    if (options_.fuses && !overwrites) {
      for (const size_t position : candidates_for(nest, sequence)) {
        if (sequence.steps[position].join(nest)) return note_nest(sequence, position, nest);
      }
    }
    Pending* last = sequence.steps.empty() ? nullptr : &sequence.steps.back();
    const bool follows_its_like = overwrites && last != nullptr && !last->step && !last->is_open;
    if (!options_.fuses || !follows_its_like || !last->group->join_unrelated(nest))
      sequence.steps.push_back({.step = {}, .group = Group(nest), .is_open = !overwrites});
    note_nest(sequence, sequence.steps.size() - 1, nest);
    if (overwrites) pinned_.insert(nest.statement.buffer);
  }

  void add_library_call(Sequence& sequence, NodeId id) {
    const Node& node = graph_[id];
    const Contract contract = contract_of(node);
    step::LibraryCall call{std::get<prim::Composite>(node.primitive), {}, placement_.further_results.at(id)};
    call.results.insert(call.results.begin(), placement_.places.at(id));
    Pending pending;
    for (const NodeId operand : whole_operands_of(node)) {
      call.operands.push_back(placement_.places.at(operand));
      note_read(pending, call.operands.back().buffer);
    }
    if (contract.has_batch_axes) std::ranges::for_each(call.operands, forget_unit_batches);
    if (contract.takes_epilogue) {
      Shape rows;
      for (const int dimension : placement_.orders.at(id)) rows.push_back(node.shape[dimension]);
      const Expr columns = rows.back();
      rows.pop_back();
      pending.block = static_cast<BufferId>(placement_.buffers.size());
      placement_.buffers.push_back({.kind = Buffer::Kind::block, .dtype = node.dtype});
      pending.group.emplace(product(rows), columns, call.result().buffer, pending.block, node.dtype);
      if (contract.pairs_columns && columns.is_constant() && (columns % 2).is(0))
        pending.paired_group.emplace(product(rows), columns, call.result().buffer, pending.block, node.dtype,
                                     2);
      pending.is_open = true;
    }
    pending.takes_prologue = contract.takes_prologue && options_.fuses;
    for (const Operand& result : call.results) sequence.last_writer[result.buffer] = sequence.steps.size();
    pending.step = Step{std::move(call), {node.origin}, {node.origin}};
    sequence.steps.push_back(std::move(pending));
  }

  Step host_step_of(const Node& node) const {
    if (const auto* item = node.as<prim::Item>()) {
      const Operand& place = placement_.places.at(item->input);
      return {step::Read{item->symbol, place.buffer, place.offset}, {node.origin}};
    }
    if (const auto* bind = node.as<prim::Bind>()) return {*bind, {node.origin}};
    if (const auto* cond = node.as<prim::Cond>())
      return {step::Branch{cond->condition, {}, {}}, {node.origin}};
    if (const auto* loop = node.as<prim::While>())
      return {step::Repeat{loop->turn, {}, loop->condition, {}}, {node.origin}};
    return {std::get<prim::Guard>(node.primitive), {node.origin}};
  }

  // Moves a step that needs only what the caller passes to the entry, where a refusal changes nothing.
  bool hoists(const Node& node, const Step& step) {
    if (!blocks_of(node).empty()) return false;
    if (const auto* read = step.as<step::Read>()) {
      const Buffer& source = placement_.buffers[read->buffer];
      if (source.kind != Buffer::Kind::input || !graph_.inputs[source.position].is_scalar) return false;
      program_.entry_symbols.push_back(read->symbol);
    }
    if (!std::ranges::all_of(expressions_of(node),
                             [&](Expr expr) { return is_known_on_entry(program_, expr); }))
      return false;
    if (const auto* bind = step.as<prim::Bind>()) program_.entry_symbols.push_back(bind->symbol);
    program_.entry.push_back(step);
    return true;
  }

  void add_host_step(Sequence& sequence, const Node& node, bool is_outermost) {
    Pending pending{.step = host_step_of(node), .group = {}};
    if (is_outermost && hoists(node, *pending.step)) return;
    if (const auto* read = pending.step->as<step::Read>()) note_read(pending, read->buffer);
    for (const Block* inner : blocks_of(node)) pending.inner.push_back(arrange(*inner));
    sequence.steps.push_back(std::move(pending));
    sequence.first_movable = sequence.steps.size();
  }

  bool overwrites(NodeId id) const {
    const auto copy = copies_.find(id);
    return graph_[id].is<prim::Scatter>() ||
           (copy != copies_.end() && copy->second.role == Copy::Role::update);
  }

  std::vector<Pending> arrange(const Block& block, bool is_outermost = false) {
    Sequence sequence;
    for (const NodeId id : block.nodes) {
      const Node& node = graph_[id];
      if (node.is<prim::Input>() || node.is<prim::Constant>() || node.is<prim::State>()) continue;
      if (node.is<prim::Result>() || placement_.free_copies.contains(id)) continue;
      if (node.is<prim::Composite>()) {
        add_library_call(sequence, id);
      } else if (node.is<prim::Map>() || node.is<prim::Reduce>() || node.is<prim::Scatter>() ||
                 node.is<prim::Check>()) {
        for (const Nest& nest : nests_of(graph_, id, placement_, options_))
          add_nest(sequence, nest, overwrites(id));
      } else {
        add_host_step(sequence, node, is_outermost);
      }
    }
    return std::move(sequence.steps);
  }

  void add_origins(const Group& group, Step& step) const {
    std::set<NodeId> nodes;
    std::vector<NodeId> unvisited;
    for (const Nest& member : group.members()) {
      const bool is_known = member.node < std::ssize(inlined_);  // Else it was added later.
      // A copy does the work of the map that it holds, and not of a view between them.
      const bool holds_map = is_known && copies_.contains(member.node) && inlined_[member.node].size() == 1;
      const NodeId id = holds_map ? inlined_[member.node][0] : member.node;
      step.origins.push_back(graph_[id].origin);
      if (nodes.insert(id).second && is_known) unvisited.push_back(id);
    }
    while (!unvisited.empty()) {
      const NodeId reader = unvisited.back();
      unvisited.pop_back();
      for (const NodeId id : inlined_[reader]) {
        if (nodes.insert(id).second) unvisited.push_back(id);
      }
    }
    for (const NodeId id : nodes) step.fused.push_back(graph_[id].origin);
  }

  Step finish(const Pending& pending) {
    Step step = pending.step.value_or(Step{});
    if (pending.group && !pending.group->members().empty()) {
      const auto is_read_elsewhere = [&](BufferId buffer) {
        return pinned_.contains(buffer) || reader_counts_[buffer] > (pending.reads.contains(buffer) ? 1 : 0);
      };
      Kernel kernel = pending.group->finish(program_.buffers, is_read_elsewhere);
      add_origins(*pending.group, step);
      if (auto* call = std::get_if<step::LibraryCall>(&step.action)) {
        call->results.front().buffer = pending.block;
        call->epilogue = std::move(kernel);
      } else {
        step.action = step::Launch{std::move(kernel)};
      }
    } else if (auto* branch = std::get_if<step::Branch>(&step.action)) {
      branch->then_steps = finish(pending.inner[0]);
      branch->else_steps = finish(pending.inner[1]);
    } else if (auto* repeat = std::get_if<step::Repeat>(&step.action)) {
      repeat->test = finish(pending.inner[0]);
      repeat->body = finish(pending.inner[1]);
    }
    return step;
  }

  Steps finish(const std::vector<Pending>& sequence) {
    Steps steps;
    for (const Pending& pending : sequence) {
      Step step = finish(pending);
      if (pending.takes_prologue && !steps.empty()) {
        const BufferId row = step.as<step::LibraryCall>()->operands[0].buffer;
        const bool is_private = !pinned_.contains(row) && reader_counts_[row] == 1;
        if (is_private && take_as_prologue(steps.back(), step, program_.buffers)) steps.pop_back();
      }
      const auto* launch = step.as<step::Launch>();
      if (launch != nullptr && launch->kernel.stages.empty()) continue;
      const bool may_join = options_.fuses && options_.small_kernel > 0 && !steps.empty();
      if (may_join && take_small_kernel(steps.back(), step, options_.small_kernel)) steps.pop_back();
      steps.push_back(std::move(step));
    }
    return steps;
  }

  const Graph& graph_;
  const Copies& copies_;
  const InlinedMaps& inlined_;
  const ScheduleOptions& options_;
  Placement placement_;
  Program program_;
  std::map<BufferId, int> reader_counts_;  // In steps.
  std::set<BufferId> pinned_;              // Written more than once, so never private to one kernel.
};

}  // namespace

Program schedule(Graph graph, const ScheduleOptions& options) {
  const Copies copies = insert_copies(graph);
  const InlinedMaps inlined = inline_maps(graph, copies, options);
  read_before_scattering(graph, copies);
  Program program = Scheduler(graph, copies, inlined, options).run();
  verify(program);
  return program;
}

}  // namespace ingot
