// A state: one copy of the program's mutable buffers.
#include <cstring>

#include "kernels/states.h"
#include "runtime/objects.h"
#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

i64 bytes_of(int index) {
  const StateBuffer& buffer = ingot_program.state[index];
  return dense_bytes(buffer.sizes, buffer.rank, data_type_of(buffer.type).bits / 8);
}

// Such a state takes memory only for what has been written to it.
bool is_sparse(const Model& model) {
  constexpr i64 least_bytes = 256 << 10;
  return model.device->type == INGOT_DEVICE_CPU && model.options.allocate == nullptr &&
         model.state_bytes >= least_bytes;
}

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
  const Model& model = *state.model;
  state.buffers = allocate_zeroed<void*>(ingot_program.state_count);
  if (state.buffers == nullptr || ingot_program.state_count == 0) return state.buffers != nullptr;
  state.memory = static_cast<char*>(is_sparse(model) ? state.sparse.map(model.state_bytes)
                                                     : allocate(model, model.state_bytes));
  if (state.memory == nullptr) return false;
  for (int index = 0; index < ingot_program.state_count; ++index)
    state.buffers[index] = state.memory + reinterpret_cast<i64>(model.state_offsets[index]);
  return true;
}

}  // namespace

bool lay_out_state(Model& model, Report& report) {
  constexpr i64 alignment = 4 * i64{state_unit};
  model.state_offsets = allocate_zeroed<void*>(ingot_program.state_count);
  if (model.state_offsets == nullptr)
    return report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a model");
  for (int index = 0; index < ingot_program.state_count; ++index) {
    model.state_offsets[index] =
        reinterpret_cast<void*>(model.state_bytes);  // NOLINT(performance-no-int-to-ptr)
    // An empty buffer has an address too, and equal caches do not share the processor's cache sets.
    model.state_bytes += (bytes_of(index) / alignment + 1) * alignment;
  }
  return true;
}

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
  if (is_sparse(*state->model)) {
    state->sparse.unmap();
  } else {
    release(*state->model, state->memory, state->model->state_bytes);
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
  const bool is_cleared = is_sparse(*context.model);
  if (is_cleared) state->sparse.clear();
  for (int index = 0; index < ingot_program.state_count; ++index) {
    if (is_cleared && ingot_program.state[index].starts_zero) continue;
    const char* initial = context.weights + ingot_program.state[index].initial_offset;
    if (!transfer(context, index, state->buffers[index], initial)) return false;
  }
  return true;
}

bool copy_state(Context& context, State* to, const State* from) {
  if (!use_state(context, to) || !use_state(context, from)) return false;
  const Model& model = *context.model;
  if (to == from || model.state_bytes == 0) return true;
  if (!is_sparse(model)) return model.device->copy(context, to->memory, from->memory, model.state_bytes);
  to->sparse.copy_from(from->sparse);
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
