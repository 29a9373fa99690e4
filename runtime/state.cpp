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

// Null unless this model's states are sparse.
const SparseStates* sparse_states_of(const Model& model) {
  const SparseStates* sparse = model.device->sparse_states;
  return model.options.allocate == nullptr && sparse->suits(model) ? sparse : nullptr;
}

bool is_paged(int index) { return ingot_program.state[index].position_axis >= 0; }

// The bytes of one step along each axis but a cache's positions, and before the first those of a position.
i64 bytes_after(const StateBuffer& buffer, int axis) {
  const i64 bytes =
      dense_bytes(buffer.sizes + axis + 1, buffer.rank - axis - 1, data_type_of(buffer.type).bits / 8);
  return axis < buffer.position_axis ? bytes / buffer.sizes[buffer.position_axis] : bytes;
}

// Between a paged cache and a dense tensor on the device.
bool transfer_cache(Context& context, const State& state, int index, char* dense, Direction direction) {
  constexpr i64 vector_bytes = 16;
  const StateBuffer& buffer = ingot_program.state[index];
  const i64 run = bytes_after(buffer, buffer.position_axis) / vector_bytes;
  i64 sizes[] = {bytes_after(buffer, -1) / vector_bytes / run, buffer.sizes[buffer.position_axis], run};
  i64 strides[] = {run, buffer.position_bytes / vector_bytes, 1};
  const IngotTensor cache{.data = state.buffers[index],
                          .ndim = 3,
                          .dtype = data_type_of(DType::c128),
                          .shape = sizes,
                          .strides = strides};
  context.request = nullptr;  // This is no call, so nothing cancels it.
  return context.model->device->copy_strided(context, plan_copy(cache, dense, direction));
}

// Between a buffer and a dense tensor anywhere.
bool transfer(Context& context, const State& state, int index, const void* tensor, Direction direction) {
  const auto copy = context.model->device->copy;
  char* const dense = static_cast<char*>(const_cast<void*>(tensor));
  const i64 bytes = bytes_of(index);
  if (bytes == 0) return true;
  char* const own = is_paged(index) ? scratch(&context, bytes) : static_cast<char*>(state.buffers[index]);
  const auto rearrange = [&] {
    return !is_paged(index) || transfer_cache(context, state, index, own, direction);
  };
  if (own == nullptr) return false;
  return direction == Direction::to_dense ? rearrange() && copy(context, dense, own, bytes)
                                          : copy(context, own, dense, bytes) && rearrange();
}

bool make_room_in(Context& context, State& state, i64 positions) {
  const SparseStates* sparse = sparse_states_of(*context.model);
  return sparse == nullptr || sparse->make_room == nullptr || sparse->make_room(context, state, positions);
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
    if (strcmp(buffer.name, name) != 0 || index == model.caches.writable_buffer) continue;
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
  const SparseStates* sparse = sparse_states_of(model);
  state.memory =
      sparse != nullptr ? sparse->map(state) : static_cast<char*>(allocate(model, model.state_bytes));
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
  const auto place = [&](int index, i64 offset) {
    model.state_offsets[index] = reinterpret_cast<void*>(offset);  // NOLINT(performance-no-int-to-ptr)
  };
  Caches& caches = model.caches;
  caches.writable_buffer = -1;
  for (int index = 0; index < ingot_program.state_count; ++index) {
    if (is_paged(index)) continue;
    if (strcmp(ingot_program.state[index].name, writable_positions) == 0) caches.writable_buffer = index;
    place(index, model.state_bytes);
    // An empty buffer has an address too, and equal caches do not share the processor's cache sets.
    model.state_bytes += (bytes_of(index) / alignment + 1) * alignment;
  }
  const i64 start = (model.state_bytes / Caches::alignment + 1) * Caches::alignment;
  for (i64 index = 0, next = start; index < ingot_program.state_count; ++index) {
    const StateBuffer& buffer = ingot_program.state[index];
    if (buffer.position_axis < 0) continue;
    caches = {start, buffer.position_bytes, buffer.sizes[buffer.position_axis], caches.writable_buffer};
    place(static_cast<int>(index), next);
    next += bytes_after(buffer, -1);
    model.state_bytes = start + caches.capacity * caches.position_bytes;
  }
  return true;
}

bool make_room(Call* call, i64 positions) {
  Context& context = *static_cast<Context*>(call);
  const Rows rows = context.rows.count > 0 ? context.rows : Rows{&context.request->state, 1};
  for (i64 row = 0; row < rows.count; ++row) {
    if (!make_room_in(context, *object_of(rows.states[row]), positions)) return false;
  }
  const i64 capacity = context.model->caches.capacity;
  for (i64 row = 0; row < rows.count && !context.only_checks; ++row) {
    i64& next = object_of(rows.states[row])->next_position;
    next = positions < capacity - next ? next + positions : capacity;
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
  const SparseStates* sparse = sparse_states_of(*state->model);
  if (state->device_data != nullptr) state->model->device->close_state(*state);
  if (sparse != nullptr) {
    sparse->unmap(*state);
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
  const SparseStates* sparse = sparse_states_of(*context.model);
  if (sparse != nullptr && !sparse->clear(context, *state)) return false;
  state->next_position = 0;
  for (int index = 0; index < ingot_program.state_count; ++index) {
    if (sparse != nullptr && ingot_program.state[index].starts_zero) continue;
    const char* initial = context.weights + ingot_program.state[index].initial_offset;
    if (!transfer(context, *state, index, initial, Direction::from_dense)) return false;
  }
  return true;
}

bool copy_state(Context& context, State* to, const State* from) {
  if (!use_state(context, to) || !use_state(context, from)) return false;
  const Model& model = *context.model;
  if (to == from || model.state_bytes == 0) return true;
  const SparseStates* sparse = sparse_states_of(model);
  if (sparse == nullptr) return model.device->copy(context, to->memory, from->memory, model.state_bytes);
  if (!sparse->copy(context, *to, *from)) return false;
  to->next_position = from->next_position;
  return true;
}

bool read_state(Context& context, const State* state, const char* name, const IngotTensor* to) {
  const int index = find_buffer(context, state, name, to);
  return index >= 0 && transfer(context, *state, index, address_of(*to), Direction::to_dense);
}

bool write_state(Context& context, State* state, const char* name, const IngotTensor* from) {
  const int index = find_buffer(context, state, name, from);
  return index >= 0 && (!is_paged(index) || make_room_in(context, *state, context.model->caches.capacity)) &&
         transfer(context, *state, index, address_of(*from), Direction::from_dense);
}

}  // namespace ingot::rt
