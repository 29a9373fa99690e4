// Finds room for a call's outputs: in the caller's buffers, or from the caller's allocator.
#include "runtime/objects.h"
#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

bool check_apart(Context& context, const IngotCall& request, int index) {
  const Entry& entry = *context.entry;
  const auto refuse_overlap = [&](const char* role, const Leaf& other) {
    return context.report.fail(INGOT_REFUSED, "output %s must not share memory with %s %s",
                               entry.outputs[index].name, role, other.name);
  };
  for (int other = 0; other < entry.input_count; ++other) {
    if (may_overlap(request.outputs[index], request.inputs[other]))
      return refuse_overlap("input", entry.inputs[other]);
  }
  for (int other = 0; other < index; ++other) {
    if (request.outputs[other].data != nullptr &&
        may_overlap(request.outputs[index], request.outputs[other])) {
      return refuse_overlap("output", entry.outputs[other]);
    }
  }
  return true;
}

void* allocate_output(Context& context, const IngotCall& request, int index, const IngotTensor& description,
                      i64 bytes) {
  const char* name = context.entry->outputs[index].name;
  if (!fits_memory_limit(context, bytes)) return nullptr;
  context.output_bytes += bytes;
  void* data = request.allocate_output == nullptr
                   ? nullptr
                   : request.allocate_output(request.allocate_output_user, index, &description, bytes);
  if (data != nullptr) return data;
  if (bytes == 0) return context.scalars;  // Any address will do.
  if (request.allocate_output == nullptr) {
    context.report.fail(INGOT_REFUSED, "output %s has no buffer, and the call has no allocate_output", name);
  } else {
    context.report.fail(INGOT_OUT_OF_MEMORY, "cannot allocate %ld bytes for output %s", bytes, name);
  }
  return nullptr;
}

}  // namespace

IngotTensor describe_leaf(const Model& model, const Leaf& leaf, const i64* sizes) {
  return {.data = nullptr,
          .device = device_of(model, leaf),
          .ndim = leaf.rank,
          .dtype = data_type_of(leaf.type),
          .shape = const_cast<i64*>(sizes),
          .strides = nullptr,
          .byte_offset = 0};
}

bool check_output_buffers(Context& context, const IngotCall& request, int more_axes) {
  const Entry& entry = *context.entry;
  if (request.outputs == nullptr) return true;
  if (request.output_count != entry.output_count) {
    return context.report.fail(INGOT_REFUSED, "%s has %d outputs but got %d buffers", entry.name,
                               entry.output_count, request.output_count);
  }
  for (int index = 0; index < entry.output_count; ++index) {
    const Leaf& leaf = entry.outputs[index];
    const IngotTensor& tensor = request.outputs[index];
    if (tensor.data == nullptr) continue;
    if (!check_tensor(tensor, leaf.type, leaf.rank + more_axes, "output", leaf.name, context.report) ||
        !check_device(tensor, device_of(*context.model, leaf), "output", leaf.name, context.report) ||
        !check_apart(context, request, index)) {
      return false;
    }
  }
  return true;
}

void* find_output(Context& context, const IngotCall& request, int index, const IngotTensor& description) {
  const Leaf& leaf = context.entry->outputs[index];
  const i64 bytes = dense_bytes(description);
  if (bytes < 0) {
    context.report.fail(INGOT_OUT_OF_MEMORY, "the size of output %s overflows: ", leaf.name);
    context.report.append_shape(description.shape, description.ndim);
    return nullptr;
  }
  const IngotTensor* buffers = request.outputs;
  void* data = nullptr;
  if (buffers == nullptr || buffers[index].data == nullptr) {
    data = allocate_output(context, request, index, description, bytes);
  } else if (check_buffer(buffers[index], description.shape, "output", leaf.name, context.report)) {
    data = address_of(buffers[index]);
  }
  const int alignment = alignment_of(*context.model, leaf, element_bytes(description));
  if (bytes == 0 || is_aligned(data, alignment)) return data;
  context.report.fail(INGOT_REFUSED, "output %s must be aligned to %d bytes", leaf.name, alignment);
  return nullptr;
}

void* output(Call* call, int index, const i64* sizes) {
  Context& context = *static_cast<Context*>(call);
  const auto find = [&] {
    return find_output(context, *context.request, index,
                       describe_leaf(*context.model, context.entry->outputs[index], sizes));
  };
  if (context.only_checks) return find();
  void*& given = context.outputs[index];
  return given != nullptr ? given : given = find();
}

}  // namespace ingot::rt
