// Puts several entry points into one library, sharing weights by content and state by name.
#include <algorithm>

#include "compiler/driver/library.h"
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
  StateLayout(std::vector<codegen::StateBuffer>& state, WeightLayout& weights, const CompileOptions& options)
      : state_(state), weights_(weights), options_(options) {}

  uint64_t position_of(const Buffer& buffer) {
    const auto known = std::ranges::find(state_, buffer.name, &codegen::StateBuffer::name);
    const auto position = static_cast<uint64_t>(known - state_.begin());
    if (known == state_.end()) {
      state_.push_back({buffer.name, buffer.dtype, buffer.shape, weights_.offset_of(buffer)});
      first_values_.push_back(buffer.data);
    } else if (known->dtype != buffer.dtype || !same(known->shape, buffer.shape)) {
      throw UserError("the programs share the buffer '{}', but disagree on its type or shape", buffer.name);
    } else if (first_values_[position].view() != buffer.data.view()) {
      options_.warn(
          fmt::format("the programs share the buffer '{}', but hold different values for it: it starts as "
                      "the first has it",
                      buffer.name));
    }
    return position;
  }

 private:
  std::vector<codegen::StateBuffer>& state_;
  WeightLayout& weights_;
  const CompileOptions& options_;
  std::vector<Bytes> first_values_;
};

}  // namespace

void generate(Library& library, Device& device, const CompileOptions& options) {
  WeightLayout layout(library.weights, library.supplied.weights ? library.supplied.weights->bytes : 0);
  StateLayout state(library.state, layout, options);
  codegen::Wrapper wrapper(device.backend());
  for (ScheduledEntry& entry : library.entries) {
    codegen::EntryPoint point{entry.name, &entry.graph, &entry.program, {}};
    for (BufferId id = 0; id < std::ssize(entry.program.buffers); ++id) {
      const Buffer& buffer = entry.program.buffers[id];
      if (buffer.kind == Buffer::Kind::weight) point.places[id] = layout.offset_of(buffer);
      if (buffer.kind == Buffer::Kind::state) point.places[id] = state.position_of(buffer);
    }
    for (const NodeId id : all_nodes(entry.graph, entry.graph.body)) {
      if (const auto* call = entry.graph[id].as<prim::HostCall>())
        library.supplied.operators.insert(call->name);
    }
    entry.steps = wrapper.add(point);
  }
  library.signature = signature_json(library, device, device.backend().routine_count(), options);
  library.wrapper = {"wrapper.cpp", wrapper.source(library.state, library.signature, library.supplied),
                     toolchain::CpuLevel::v3, toolchain::Optimisation::quick};
  emit_source(options, library.wrapper.name, library.wrapper.text);
}

}  // namespace ingot
