// One call of an entry point, and the services that generated code uses during it.
#include <cstring>
#include <utility>

#include "runtime/machine/machine.h"
#include "runtime/objects.h"
#include "runtime/threads/float_environment.h"

namespace ingot::rt {
namespace {

bool begin_call(Context& context, const IngotCall* given, IngotCall& storage) {
  const IngotCall* request = read_request(context, given, storage);
  if (request == nullptr) return false;
  context.request = request;
  context.entry = &ingot_program.entries[request->entry];
  if (context.rows.count > 0) {
    context.entry = &ingot_program.entries[context.entry->batched];
    context.arguments[context.entry->input_count] = {nullptr, &context.rows.count};
  }
  context.is_profiled = request->on_step != nullptr;
  context.output_bytes = 0;
  context.poll_count = 0;
  return true;
}

bool bind_state(Context& context) {
  if (context.rows.count > 0) return bind_rows(context);
  const State* state = object_of(context.request->state);
  if (state == nullptr && (ingot_program.state_count == 0 || context.is_preparing)) return true;
  if (!use_state(context, state)) return false;
  context.state = state->buffers;
  return true;
}

bool run_entry(Context& context) {
  if (context.entry->band_bytes > 0 && !context.only_checks) {
    if (run_in_bands(context)) return true;
    if (context.report.status() != INGOT_OK) return false;
  }
  if (context.is_profiled) context.last_mark_ns = monotonic_ns();
  return context.model->runs[context.entry - ingot_program.entries](&context) ||
         (!context.only_checks &&
          context.report.fail(INGOT_REFUSED, "%s failed and gave no reason", context.entry->name));
}

// The next try then makes room there.
bool goes_on_from_missed_position(Context& context) {
  if (context.missed_position < 0 || context.missed_position >= context.model->caches.capacity) return false;
  object_of(context.request->state)->next_position = context.missed_position;
  return true;
}

}  // namespace

const IngotCall* read_request(Context& context, const IngotCall* request, IngotCall& storage) {
  Report& report = context.report;
  if (request == nullptr) {
    report.fail(INGOT_REFUSED, "the IngotCall is null");
    return nullptr;
  }
  if (request->size != sizeof(IngotCall)) {
    if (!read_sized(request, &storage, sizeof storage, "IngotCall", report)) return nullptr;
    request = &storage;
  }
  if (request->reserved != 0) {
    report.fail(INGOT_REFUSED, "IngotCall.reserved must be 0");
  } else if (!context.is_preparing && (request->entry < 0 || request->entry >= ingot_program.entry_count)) {
    report.fail(INGOT_REFUSED, "there is no entry point %d: the library has %d", request->entry,
                ingot_program.entry_count);
  } else {
    return request;
  }
  return nullptr;
}

bool passes_guards(Context& context, const IngotCall* request) {
  const DefaultFloatEnvironment environment;
  IngotCall storage;
  return begin_call(context, request, storage) && check_inputs(context, Reads::scalars_only) &&
         context.entry->output_sizes(&context, context.checked_sizes);
}

IngotStatus run_call(Context& context, const IngotCall* request, Try attempt) {
  const DefaultFloatEnvironment environment;
  IngotCall storage;
  IngotStatus status = INGOT_OK;
  do {
    context.has_written = false;
    context.missed_position = -1;
    ++context.serial;
    status = on_device(context, [&] {
      release_idle_blocks(context);
      if (!begin_call(context, request, storage)) return false;
      if (std::exchange(attempt, Try::again) == Try::first && !context.only_checks)
        memset(static_cast<void*>(context.outputs), 0, context.entry->output_count * sizeof(void*));
      return check_inputs(context, Reads::all_data) && check_output_buffers(context, *context.request) &&
             bind_state(context) && keep_going(&context) && stage_inputs(context) && run_entry(context) &&
             write_back_inputs(context);
    });
  } while (goes_on_from_missed_position(context));
  if (status == INGOT_OUT_OF_MEMORY) release_workspace(context);
  return status == INGOT_REFUSED && context.has_written ? INGOT_FAILED_MIDWAY : status;
}

IngotStatus describe_outputs(Context& context, const IngotCall* request, IngotTensor* outputs, int count) {
  const DefaultFloatEnvironment environment;
  IngotCall storage;
  context.report.clear();
  if (!begin_call(context, request, storage) || !check_inputs(context, Reads::scalars_only)) {
    return context.report.status();
  }
  const Entry& entry = *context.entry;
  if (outputs == nullptr) count = 0;
  if (count != entry.output_count) {
    context.report.fail(INGOT_REFUSED, "%s has %d outputs but got room for %d", entry.name,
                        entry.output_count, count);
  } else if (entry.output_sizes(&context, context.described_sizes)) {
    const i64* sizes = context.described_sizes;
    for (int index = 0; index < count; ++index) {
      outputs[index] = describe_leaf(*context.model, entry.outputs[index], sizes);
      sizes += entry.outputs[index].rank;
    }
  }
  return context.report.status();
}

bool refuse(Call* call, const char* text, const Shown* values, int count) {
  return static_cast<Context*>(call)->report.refuse(text, values, count);
}

void mark(Call* call, int step, f64 flops, f64 bytes) {
  Context& context = *static_cast<Context*>(call);
  if (!context.is_profiled) return;
  const Device& device = *context.model->device;
  if (device.synchronize != nullptr) device.synchronize(context);
  const IngotStepRecord record{
      sizeof record, context.entry->first_step + step, context.last_mark_ns, monotonic_ns(), flops, bytes};
  context.request->on_step(context.request->on_step_user, &record);
  context.last_mark_ns = monotonic_ns();
}

}  // namespace ingot::rt
