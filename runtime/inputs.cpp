// Checks a call's inputs and presents them to generated code as dense arrays.
#include "runtime/objects.h"
#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

bool check_input(Context& context, int index, Reads reads) {
  const Leaf& leaf = context.entry->inputs[index];
  const IngotTensor& tensor = context.request->inputs[index];
  if (!check_tensor(tensor, leaf.type, leaf.rank, "input", leaf.name, context.report)) return false;
  Argument& argument = context.arguments[index];
  argument = {nullptr, tensor.shape};
  if (reads == Reads::scalars_only && !leaf.is_scalar) return true;
  if (!check_device(tensor, device_of(*context.model, leaf), "input", leaf.name, context.report))
    return false;
  if (tensor.data == nullptr) {
    return dense_bytes(tensor) == 0 ||
           context.report.fail(INGOT_REFUSED, "input %s has null data", leaf.name);
  }
  argument.data = address_of(tensor);
  if (leaf.is_scalar) {
    if (leaf.type == DType::boolean) {
      context.scalars[index] = *address_of(tensor) != 0 ? 1 : 0;
    } else {
      __builtin_memcpy(&context.scalars[index], address_of(tensor), sizeof(i64));
    }
    argument.data = &context.scalars[index];
  }
  return true;
}

// Takes the first program whose guards hold. If there is none, the entry point's own guards say why.
bool choose_alternative(Context& context) {
  const Entry* entry = context.entry;
  if (entry->next_alternative == 0) return true;
  while (!entry->output_sizes(&context, context.checked_sizes)) {
    context.report.clear();
    if (entry->next_alternative == 0) return context.entry->output_sizes(&context, context.checked_sizes);
    entry = &ingot_program.entries[entry->next_alternative];
  }
  context.entry = entry;
  return true;
}

bool needs_dense_copy(const Model& model, const Leaf& leaf, const IngotTensor& tensor) {
  if (leaf.is_scalar || tensor.data == nullptr) return false;
  return !(is_dense(tensor) &&
           is_aligned(address_of(tensor), alignment_of(model, leaf, element_bytes(tensor)))) &&
         dense_bytes(tensor) > 0;
}

}  // namespace

// The compiled program takes its inputs to be distinct, which shows only if one is written.
bool check_mutated_input(Context& context, const IngotTensor* tensors, int index) {
  const Leaf* leaves = context.entry->inputs;
  if (may_overlap_itself(tensors[index])) {
    return context.report.fail(INGOT_REFUSED, "input %s is written, so its elements must not share memory",
                               leaves[index].name);
  }
  for (int other = 0; other < context.entry->input_count; ++other) {
    if (other != index && may_overlap(tensors[index], tensors[other])) {
      return context.report.fail(INGOT_REFUSED,
                                 "input %s is written, so it must not share memory with input %s",
                                 leaves[index].name, leaves[other].name);
    }
  }
  return true;
}

bool check_inputs(Context& context, Reads reads) {
  const Entry& entry = *context.entry;
  const int count = context.request->inputs == nullptr ? 0 : context.request->input_count;
  if (count != entry.input_count) {
    return context.report.fail(INGOT_REFUSED, "%s takes %d inputs but got %d", entry.name, entry.input_count,
                               count);
  }
  for (int index = 0; index < count; ++index) {
    if (!check_input(context, index, reads)) return false;
  }
  if (!choose_alternative(context)) return false;
  for (int index = 0; reads == Reads::all_data && index < count; ++index) {
    if (context.entry->inputs[index].is_mutated &&
        !check_mutated_input(context, context.request->inputs, index))
      return false;
  }
  return true;
}

bool stage_inputs(Context& context) {
  bool are_sizes_checked = false;
  for (int index = 0; index < context.entry->input_count; ++index) {
    const IngotTensor& tensor = context.request->inputs[index];
    if (!needs_dense_copy(*context.model, context.entry->inputs[index], tensor)) continue;
    // A broadcast view can be vast, so the guards get their say before it is copied.
    if (!are_sizes_checked && !context.entry->output_sizes(&context, context.checked_sizes)) return false;
    are_sizes_checked = true;
    char* dense = reserve(&context, context.scratch_block + 1 + index, dense_bytes(tensor));
    if (dense == nullptr) return false;
    if (!context.model->device->copy_strided(context, plan_copy(tensor, dense, Direction::to_dense)))
      return false;
    context.arguments[index].data = dense;
  }
  return true;
}

bool write_back_inputs(Context& context) {
  for (int index = 0; index < context.entry->input_count; ++index) {
    const Leaf& leaf = context.entry->inputs[index];
    const IngotTensor& tensor = context.request->inputs[index];
    if (!leaf.is_mutated || !needs_dense_copy(*context.model, leaf, tensor)) continue;
    char* dense = static_cast<char*>(context.arguments[index].data);
    if (!context.model->device->copy_strided(context, plan_copy(tensor, dense, Direction::from_dense)))
      return false;
  }
  return true;
}

}  // namespace ingot::rt
