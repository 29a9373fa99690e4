// The table that a model exports. It turns handles into objects and outcomes into statuses.
#include <cstring>

#include "runtime/objects.h"

namespace ingot::rt {
namespace {

bool is_entry(i32 entry) { return entry >= 0 && entry < ingot_program.entry_count; }

i32 find_entry(const char* name) {
  for (int index = 0; name != nullptr && index < ingot_program.entry_count; ++index) {
    if (strcmp(ingot_program.entries[index].name, name) == 0) return index;
  }
  return -1;
}

IngotStatus model_create(const IngotModelOptions* options, IngotModel** model, char* message,
                         size_t capacity) {
  Report report;
  if (model == nullptr) {
    report.fail(INGOT_REFUSED, "model_create needs a place for the model");
  } else {
    *model = reinterpret_cast<IngotModel*>(create_model(options, report));
  }
  return report.copy_to(message, capacity);
}

IngotStatus context_create(IngotModel* model, const IngotContextOptions* options, IngotContext** context,
                           char* message, size_t capacity) {
  Report report;
  if (model == nullptr || context == nullptr) {
    report.fail(INGOT_REFUSED, "context_create needs a model and a place for the context");
  } else {
    *context = reinterpret_cast<IngotContext*>(create_context(*object_of(model), options, report));
  }
  return report.copy_to(message, capacity);
}

template <class Work>
IngotStatus with_context(IngotContext* handle, Work work) {
  if (handle == nullptr) return INGOT_REFUSED;
  Context& context = *object_of(handle);
  return on_device(context, [&] { work(context); });
}

// Leaves the context's stream alone, which may be gone or capturing by now, unless `work` enters the device.
template <class Work>
IngotStatus without_stream(IngotContext* handle, Work work) {
  if (handle == nullptr) return INGOT_REFUSED;
  Context& context = *object_of(handle);
  context.report.clear();
  work(context);
  return context.report.status();
}

IngotStatus state_create(IngotContext* handle, IngotState** state) {
  return without_stream(handle, [&](Context& context) {
    if (state == nullptr) {
      context.report.fail(INGOT_REFUSED, "state_create needs a place for the state");
    } else {
      *state = reinterpret_cast<IngotState*>(create_state(context));
    }
  });
}

constinit const IngotApi api{
    .size = sizeof(IngotApi),
    .signature = [] { return ingot_program.signature; },
    .find_entry = find_entry,
    .input_count = [](i32 entry) { return is_entry(entry) ? ingot_program.entries[entry].input_count : -1; },
    .output_count =
        [](i32 entry) { return is_entry(entry) ? ingot_program.entries[entry].output_count : -1; },
    .model_create = model_create,
    .model_destroy = [](IngotModel* model) { destroy_model(object_of(model)); },
    .model_target = [](const IngotModel* model) { return model != nullptr ? object_of(model)->target : ""; },
    .model_threads =
        [](const IngotModel* model) { return model != nullptr ? object_of(model)->options.threads : 0; },
    .context_create = context_create,
    .context_destroy = [](IngotContext* context) { destroy_context(object_of(context)); },
    .context_set_stream =
        [](IngotContext* context, void* stream) {
          if (context != nullptr) object_of(context)->stream = stream;
        },
    .context_message =
        [](const IngotContext* context) {
          return context != nullptr ? object_of(context)->report.text() : "the context is null";
        },
    .context_has_written =
        [](const IngotContext* context) {
          return context != nullptr && object_of(context)->has_written ? 1 : 0;
        },
    .call = [](IngotContext* context, const IngotCall* call) -> IngotStatus {
      return context != nullptr ? run_call(*object_of(context), call) : INGOT_REFUSED;
    },
    .describe_outputs = [](IngotContext* context, const IngotCall* call, IngotTensor* outputs,
                           i32 count) -> IngotStatus {
      return context != nullptr ? describe_outputs(*object_of(context), call, outputs, count) : INGOT_REFUSED;
    },
    .state_create = state_create,
    .state_destroy = [](IngotState* state) { destroy_state(object_of(state)); },
    .state_reset =
        [](IngotContext* handle, IngotState* state) {
          return with_context(handle, [&](Context& context) { reset_state(context, object_of(state)); });
        },
    .state_copy =
        [](IngotContext* handle, IngotState* to, const IngotState* from) {
          return with_context(handle,
                              [&](Context& context) { copy_state(context, object_of(to), object_of(from)); });
        },
    .state_read =
        [](IngotContext* handle, const IngotState* state, const char* name, const IngotTensor* to) {
          return with_context(handle,
                              [&](Context& context) { read_state(context, object_of(state), name, to); });
        },
    .state_write =
        [](IngotContext* handle, IngotState* state, const char* name, const IngotTensor* from) {
          return with_context(handle,
                              [&](Context& context) { write_state(context, object_of(state), name, from); });
        },
    .context_wait =
        [](IngotContext* handle) {
          return without_stream(handle, [](Context& context) {
            if (const auto wait = context.model->device->wait) wait(context);
          });
        },
    .context_set_cancel_check =
        [](IngotContext* context, i32 (*check)(void*), void* user) {
          if (context == nullptr) return;
          object_of(context)->cancel_check = check;
          object_of(context)->cancel_check_user = user;
        },
    .context_workspace_bytes = [](const IngotContext* context) -> uint64_t {
      return context != nullptr ? object_of(context)->workspace.bytes : 0;
    },
    .context_release_workspace =
        [](IngotContext* handle) { return without_stream(handle, release_workspace); },
    .call_batch = [](IngotContext* context, const IngotCall* call, IngotState* const* states,
                     i32 count) -> IngotStatus {
      return context != nullptr ? run_batch(*object_of(context), call, {states, count}) : INGOT_REFUSED;
    },
};

}  // namespace
}  // namespace ingot::rt

extern "C" __attribute__((visibility("default"))) const IngotApi* ingot_api(uint32_t version) {
  return version == INGOT_ABI_VERSION ? &ingot::rt::api : nullptr;
}
