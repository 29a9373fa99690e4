// A context and its workspace.
#include "runtime/objects.h"

namespace ingot::rt {
namespace {

// More than any machine has, and small enough for sums of sizes not to overflow.
constexpr i64 no_limit = i64{1} << 56;

// A block is idle while calls use less than this share of it. Small ones are not worth giving back.
constexpr i64 idle_share = 4;
constexpr i64 smallest_idle_block = 1 << 20;
constexpr u64 least_patience = 128;
constexpr u64 most_patience = 2048;

bool set_up(Context& context, const IngotContextOptions* given) {
  IngotContextOptions options;
  if (!read_sized(given, &options, sizeof options, "IngotContextOptions", context.report)) return false;
  const bool is_limited = options.memory_limit != 0 && options.memory_limit < no_limit;
  context.memory_limit = is_limited ? static_cast<i64>(options.memory_limit) : no_limit;
  context.defers_checks = options.defer_checks != 0;

  int input_count = 0;
  int output_count = 0;
  int output_sizes = 0;
  for (int index = 0; index < all_entry_count(); ++index) {
    const Entry& entry = ingot_program.entries[index];
    if (entry.input_count > input_count) input_count = entry.input_count;
    if (entry.output_count > output_count) output_count = entry.output_count;
    if (entry.block_count > context.scratch_block) context.scratch_block = entry.block_count;
    for (int output = 0; output < entry.output_count; ++output) output_sizes += entry.outputs[output].rank;
  }
  const bool has_state = ingot_program.state_count > 0;
  if (has_state) ++input_count;
  context.first_row_block = context.scratch_block + 1 + input_count;
  context.block_count = context.first_row_block + (has_state ? output_count : 0) + 1;
  context.patience = least_patience;
  context.workspace.blocks = allocate_zeroed<Allocation>(context.block_count);
  context.inputs = context.arguments = allocate_zeroed<Argument>(input_count);
  context.scalars = allocate_zeroed<i64>(input_count);
  context.outputs = allocate_zeroed<void*>(output_count);
  context.described_sizes = allocate_zeroed<i64>(2 * output_sizes);
  if (context.workspace.blocks == nullptr || context.arguments == nullptr || context.scalars == nullptr ||
      context.outputs == nullptr || context.described_sizes == nullptr) {
    return context.report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a context");
  }
  context.checked_sizes = context.described_sizes + output_sizes;
  const Model& model = *context.model;
  context.weights = model.weights;
  context.threads = model.options.threads;
  context.features = model.features;
  return model.device->open_context == nullptr || model.device->open_context(context);
}

void free_context(Context* context) {
  free(context->workspace.blocks);
  free(context->arguments);
  free(context->scalars);
  free(static_cast<void*>(context->outputs));
  free(context->described_sizes);
  free(context);
}

void release_block(Context& context, Allocation& block) {
  if (block.data == nullptr) return;
  const Model& model = *context.model;
  if (model.device->retire != nullptr) {
    model.device->retire(context, block);
  } else {
    release(model, block.data, block.capacity);
  }
  context.workspace.bytes -= block.capacity;
  block.data = nullptr;
  block.capacity = 0;
}

char* grow(Context& context, Allocation& block, i64 bytes) {
  if (bytes < 0) {
    context.report.fail(INGOT_OUT_OF_MEMORY, "the size of the workspace overflows");
    return nullptr;
  }
  // Sizes that creep up, as a decoder's do, should not reallocate on every call.
  const i64 roomy = context.memory_limit == no_limit ? block.capacity + block.capacity / 4 : 0;
  i64 capacity = bytes > roomy ? bytes : roomy;
  if (capacity == 0) capacity = 1;
  // If large calls keep coming back, so would the cost of allocating for them.
  if (block.idle_capacity > 0 && bytes >= block.idle_capacity / idle_share) {
    block.idle_capacity = 0;
    if (context.patience < most_patience) context.patience *= 2;
  }
  release_block(context, block);
  if (!fits_memory_limit(context, capacity)) return nullptr;
  block.data = static_cast<char*>(allocate(*context.model, capacity));
  if (block.data == nullptr) {
    context.report.fail(INGOT_OUT_OF_MEMORY, "cannot allocate %ld bytes of workspace", capacity);
    return nullptr;
  }
  block.capacity = capacity;
  context.workspace.bytes += capacity;
  return block.data;
}

}  // namespace

Context* create_context(Model& model, const IngotContextOptions* options, Report& report) {
  auto* context = create_zeroed<Context>();
  if (context == nullptr) {
    report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a context");
    return nullptr;
  }
  context->model = &model;
  if (set_up(*context, options)) return context;
  report = context->report;
  free_context(context);
  return nullptr;
}

void destroy_context(Context* context) {
  if (context == nullptr) return;
  release_workspace(*context);
  const Device& device = *context->model->device;
  if (device.close_context != nullptr) device.close_context(*context);
  free_context(context);
}

void release_workspace(Context& context) {
  release_runners(context);
  for (int index = 0; index < context.block_count; ++index)
    release_block(context, context.workspace.blocks[index]);
}

void release_idle_blocks(Context& context) {
  if (context.serial % least_patience != 0) return;
  release_idle_runners(context);
  for (int index = 0; index < context.block_count; ++index) {
    Allocation& block = context.workspace.blocks[index];
    if (block.capacity < smallest_idle_block || context.serial - block.last_large_call <= context.patience)
      continue;
    block.idle_capacity = block.capacity;
    release_block(context, block);
  }
}

bool has_memory_limit(const Context& context) { return context.memory_limit != no_limit; }

bool fits_memory_limit(Context& context, i64 more_bytes) {
  const auto room = [&] { return context.memory_limit - context.workspace.bytes - context.output_bytes; };
  for (int index = 0; more_bytes > room() && index < context.block_count; ++index) {
    if (context.workspace.blocks[index].last_call != context.serial)
      release_block(context, context.workspace.blocks[index]);
  }
  if (more_bytes > room()) release_runners(context);
  if (more_bytes <= room()) return true;
  if (context.memory_limit == no_limit) {
    return context.report.fail(INGOT_OUT_OF_MEMORY, "cannot allocate %ld bytes", more_bytes);
  }
  return context.report.fail(INGOT_OUT_OF_MEMORY,
                             "the call needs %ld more bytes, but the memory limit of %ld leaves %ld",
                             more_bytes, context.memory_limit, room());
}

char* reserve(Call* call, int block, i64 bytes) {
  Context& context = *static_cast<Context*>(call);
  Allocation& chosen = context.workspace.blocks[block];
  chosen.last_call = context.serial;
  if (bytes >= chosen.capacity / idle_share) chosen.last_large_call = context.serial;
  if (chosen.data != nullptr && bytes >= 0 && bytes <= chosen.capacity) return chosen.data;
  return grow(context, chosen, bytes);
}

char* scratch(Call* call, i64 bytes) {
  if (Part* part = call->part) {
    if (bytes <= part->scratch_bytes) return part->scratch;
    part->scratch_bytes = bytes;
    return nullptr;
  }
  return reserve(call, static_cast<Context*>(call)->scratch_block, bytes);
}

}  // namespace ingot::rt
