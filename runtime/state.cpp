// A state: one copy of the program's mutable buffers.
#include <cstring>

#include "runtime/objects.h"
#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

i64 bytes_of(int index) {
  const StateBuffer& buffer = ingot_program.state[index];
  return dense_bytes(buffer.sizes, buffer.rank, data_type_of(buffer.type).bits / 8);
}

// An empty buffer has an address too.
i64 capacity_of(int index) { return bytes_of(index) > 0 ? bytes_of(index) : 1; }

bool transfer(Context& context, int index, void* to, const void* from) {
  return bytes_of(index) == 0 || context.model->device->copy(context, to, from, bytes_of(index));
}

// The index of the buffer called `name`, if `tensor` can stand for it. Else -1.
int find_buffer(Context& context, const State* state, const char* name, const IngotTensor* tensor) {
  Report& report = context.report;
  if (!use_state(context, state)) return -1;
  if (name == nullptr || tensor == nullptr) {
    report.fail(INGOT_REFUSED, "a state buffer's name and tensor must not be null");
    return -1;
  }
  const Model& model = *context.model;
  for (int index = 0; index < ingot_program.state_count; ++index) {
    const StateBuffer& buffer = ingot_program.state[index];
    if (strcmp(buffer.name, name) != 0) continue;
    const char* role = "the tensor for";
    const bool fits =
        check_tensor(*tensor, buffer.type, buffer.rank, role, name, report) &&
        (tensor->device.device_type == INGOT_DEVICE_CPU ||
         check_device(*tensor, {model.device->type, model.options.device_id}, role, name, report)) &&
        check_buffer(*tensor, buffer.sizes, role, name, report);
    return fits ? index : -1;
  }
  report.fail(INGOT_REFUSED, "the state has no buffer called '%s'", name);
  return -1;
}

bool allocate_buffers(State& state) {
  const auto open = state.model->device->open_state;
  if (open != nullptr && !open(state)) return false;
  state.buffers = allocate_zeroed<void*>(ingot_program.state_count);
  if (state.buffers == nullptr) return false;
  for (int index = 0; index < ingot_program.state_count; ++index) {
    state.buffers[index] = allocate(*state.model, capacity_of(index));
    if (state.buffers[index] == nullptr) return false;
  }
  return true;
}

}  // namespace

State* create_state(Context& context) {
  auto* state = create_zeroed<State>();
  if (state != nullptr) state->model = context.model;
  const IngotStatus status = on_device(context, [&] {
    if (state != nullptr && allocate_buffers(*state)) return reset_state(context, state);
    return context.report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a state");
  });
  if (status == INGOT_OK) return state;
  destroy_state(state);
  return nullptr;
}

void destroy_state(State* state) {
  if (state == nullptr) return;
  if (state->device_data != nullptr) state->model->device->close_state(*state);
  for (int index = 0; state->buffers != nullptr && index < ingot_program.state_count; ++index) {
    release(*state->model, state->buffers[index], capacity_of(index));
  }
  free(static_cast<void*>(state->buffers));
  free(state);
}

bool use_state(Context& context, const State* state) {
  if (state == nullptr)
    return context.report.fail(INGOT_REFUSED, "the state is null: make one with state_create");
  if (state->model != context.model)
    return context.report.fail(INGOT_REFUSED, "the state belongs to another model");
  const auto use = context.model->device->use_state;
  return use == nullptr || ingot_program.state_count == 0 || use(context, *state);
}

bool reset_state(Context& context, State* state) {
  if (!use_state(context, state)) return false;
  for (int index = 0; index < ingot_program.state_count; ++index) {
    const char* initial = context.weights + ingot_program.state[index].initial_offset;
    if (!transfer(context, index, state->buffers[index], initial)) return false;
  }
  return true;
}

bool copy_state(Context& context, State* to, const State* from) {
  if (!use_state(context, to) || !use_state(context, from)) return false;
  for (int index = 0; to != from && index < ingot_program.state_count; ++index) {
    if (!transfer(context, index, to->buffers[index], from->buffers[index])) return false;
  }
  return true;
}

bool read_state(Context& context, const State* state, const char* name, const IngotTensor* to) {
  const int index = find_buffer(context, state, name, to);
  return index >= 0 && transfer(context, index, address_of(*to), state->buffers[index]);
}

bool write_state(Context& context, State* state, const char* name, const IngotTensor* from) {
  const int index = find_buffer(context, state, name, from);
  return index >= 0 && transfer(context, index, state->buffers[index], address_of(*from));
}

}  // namespace ingot::rt
