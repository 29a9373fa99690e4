// Puts several entry points into one library, sharing weights by content and state by name.
#include <algorithm>

#include "compiler/codegen/bands.h"
#include "compiler/driver/library.h"
#include "compiler/ops/composites/host_call.h"
#include "compiler/passes/batched_states.h"
#include "compiler/support/error.h"
#include "compiler/support/hash.h"

namespace ingot {
namespace {

class WeightLayout {
 public:
  // External weights come before those that the library holds.
  WeightLayout(toolchain::Weights& weights, uint64_t external_bytes)
      : weights_(weights), external_bytes_(external_bytes) {}

  uint64_t offset_of(const Buffer& buffer) {
    return buffer.prepared_at ? *buffer.prepared_at : external_bytes_ + store(buffer.data);
  }

 private:
  uint64_t store(const Bytes& data) {
    const size_t number = contents_.number_of(data);
    if (number == offsets_.size()) {
      offsets_.push_back(aligned_for_weights(weights_.size));
      weights_.pieces.push_back({offsets_.back(), data});
      weights_.size = offsets_.back() + data.size();
    }
    return offsets_[number];
  }

  toolchain::Weights& weights_;
  uint64_t external_bytes_;
  ContentNumbers contents_;
  std::vector<uint64_t> offsets_;  // By content.
};

class StateLayout {
 public:
  StateLayout(Library& library, WeightLayout& weights)
      : state_(library.state), stated_names_(library.stated_names), weights_(weights) {}

  uint64_t position_of(const Buffer& buffer) {
    const auto known = std::ranges::find(state_, buffer.name, &codegen::StateBuffer::name);
    const auto position = static_cast<uint64_t>(known - state_.begin());
    if (spans_all_states(buffer.shape)) {
      INGOT_ASSERT(known != state_.end());
    } else if (known == state_.end()) {
      const bool starts_zero = !buffer.prepared_at && is_all_zero(buffer.data);
      state_.push_back(
          {buffer.name, buffer.dtype, buffer.shape, weights_.offset_of(buffer), starts_zero, buffer.paging});
      first_values_.push_back(buffer.data);
    } else if (known->dtype != buffer.dtype || !same(known->shape, buffer.shape)) {
      throw UserError(
          "the programs share the buffer '{0}', but disagree on its type or shape. If they are separate, add "
          "--rename-state ENTRY:{0}=OTHER_NAME",
          buffer.name);
    } else if (first_values_[position].view() != buffer.data.view() && !stated_names_.contains(buffer.name)) {
      throw UserError(
          "the programs both have a buffer '{0}', but with different values, so it may not be one tensor.\n"
          "  If it is, add --rename-state ENTRY:{0}={0}, and it starts as the first program has it\n"
          "  If not, add --rename-state ENTRY:{0}=OTHER_NAME",
          buffer.name);
    }
    return position;
  }

 private:
  std::vector<codegen::StateBuffer>& state_;
  const std::set<std::string>& stated_names_;
  WeightLayout& weights_;
  std::vector<Bytes> first_values_;
};

}  // namespace

void generate(Library& library, Target& target, const CompileOptions& options) {
  WeightLayout layout(library.weights, library.supplied.weights ? library.supplied.weights->bytes : 0);
  StateLayout state(library, layout);
  codegen::Wrapper wrapper(target);
  const auto add = [&](ScheduledEntry& entry, const codegen::EntryLinks& links) {
    codegen::EntryPoint point{entry.name, &entry.graph, &entry.program, {}, links};
    for (BufferId id = 0; id < std::ssize(entry.program.buffers); ++id) {
      const Buffer& buffer = entry.program.buffers[id];
      if (buffer.kind == Buffer::Kind::weight) point.places[id] = layout.offset_of(buffer);
      if (buffer.kind == Buffer::Kind::state) point.places[id] = state.position_of(buffer);
    }
    for (const NodeId id : all_nodes(entry.graph, entry.graph.body)) {
      if (const auto* call = operation_of<HostCall>(entry.graph[id]))
        library.supplied.operators.insert(call->function());
    }
    if (!entry.row_dependence)
      point.band = codegen::smallest_band(entry.graph, entry.program, target.machines().costs());
    entry.steps = wrapper.add(point);
  };
  // After all the entry points come each one's alternatives and its batched program.
  size_t place = library.entries.size();
  for (ScheduledEntry& entry : library.entries) {
    add(entry, {.next_alternative = entry.alternatives.empty() ? 0 : place,
                .batched = entry.batched.empty() ? 0 : place + entry.alternatives.size()});
    place += entry.alternatives.size() + entry.batched.size();
  }
  place = library.entries.size();
  for (ScheduledEntry& entry : library.entries) {
    const auto add_other = [&](ScheduledEntry& other, bool has_next, bool is_batched) {
      ++place;
      add(other, {.next_alternative = has_next ? place : 0,
                  .first_step = entry.steps.size(),
                  .is_batched = is_batched});
      entry.steps.insert(entry.steps.end(), other.steps.begin(), other.steps.end());
    };
    for (ScheduledEntry& each : entry.alternatives)
      add_other(each, &each != &entry.alternatives.back(), false);
    for (ScheduledEntry& each : entry.batched) add_other(each, false, true);
  }
  library.signature = signature_json(library, target, options);
  library.wrapper = wrapper.source(library.state, library.signature, library.supplied);
  emit_source(options, "wrapper.cpp", library.wrapper);
}

toolchain::Code compile(const Library& library, Target& target, const CompileOptions& options) {
  return target.compile(library.wrapper, [&](const std::string& name, const std::string& text) {
    emit_source(options, name, text);
  });
}

}  // namespace ingot
