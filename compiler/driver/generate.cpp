// Puts several entry points into one library, sharing weights by content and state by name.
#include <algorithm>
#include <unordered_map>

#include "compiler/driver/library.h"
#include "compiler/support/error.h"
#include "compiler/support/hash.h"

namespace ingot {
namespace {

class WeightLayout {
 public:
  // What the library holds comes after the `prepared_bytes` that are made when a model is created.
  WeightLayout(toolchain::Weights& weights, uint64_t prepared_bytes)
      : weights_(weights), prepared_bytes_(prepared_bytes) {}

  uint64_t offset_of(const Buffer& buffer) {
    return buffer.prepared_at ? *buffer.prepared_at : prepared_bytes_ + store(buffer.data);
  }

 private:
  uint64_t store(const Bytes& data) {
    // Hashing the ends is enough to tell weights apart, and leaves the rest of a mapped file unread.
    constexpr size_t sample = 1024;
    const std::string_view bytes = data.view();
    const uint64_t head = hash_content(bytes.substr(0, sample), bytes.size());
    auto& alike = pieces_[hash_content(bytes.substr(bytes.size() - std::min(bytes.size(), sample)), head)];
    for (const toolchain::WeightPiece& piece : alike) {
      if (piece.bytes.view() == bytes) return piece.offset;
    }
    const uint64_t offset = (weights_.size + 127) / 128 * 128;  // A GPU's cache line.
    weights_.size = offset + bytes.size();
    alike.push_back(weights_.pieces.emplace_back(toolchain::WeightPiece{offset, data}));
    return offset;
  }

  toolchain::Weights& weights_;
  uint64_t prepared_bytes_;
  std::unordered_map<uint64_t, std::vector<toolchain::WeightPiece>> pieces_;
};

uint64_t place_of_state(std::vector<codegen::StateBuffer>& state, const Buffer& buffer,
                        WeightLayout& layout) {
  const auto known = std::ranges::find(state, buffer.name, &codegen::StateBuffer::name);
  if (known == state.end()) {
    state.push_back({buffer.name, buffer.dtype, buffer.shape, layout.offset_of(buffer)});
    return state.size() - 1;
  }
  if (known->dtype != buffer.dtype || !same(known->shape, buffer.shape)) {
    throw UserError("the programs share the buffer '{}', but disagree on its type or shape", buffer.name);
  }
  return known - state.begin();
}

}  // namespace

void generate(Library& library, Device& device, const CompileOptions& options) {
  WeightLayout layout(library.weights, library.supplied.weights ? library.supplied.weights->bytes : 0);
  codegen::Wrapper wrapper(device.backend());
  for (ScheduledEntry& entry : library.entries) {
    codegen::EntryPoint point{entry.name, &entry.graph, &entry.program, {}};
    for (BufferId id = 0; id < std::ssize(entry.program.buffers); ++id) {
      const Buffer& buffer = entry.program.buffers[id];
      if (buffer.kind == Buffer::Kind::weight) point.places[id] = layout.offset_of(buffer);
      if (buffer.kind == Buffer::Kind::state)
        point.places[id] = place_of_state(library.state, buffer, layout);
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
