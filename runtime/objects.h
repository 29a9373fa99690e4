// What the handles of the C ABI stand for.
#pragma once

#include <cstdlib>
#include <new>

#include "runtime/device.h"
#include "runtime/report.h"
#include "runtime/sparse_memory.h"
#include "runtime/threads/thread_pool.h"

namespace ingot::rt {

constexpr i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
constexpr i64 round_up(i64 value, i64 unit) { return ceil_div(value, unit) * unit; }

using RunFunction = bool (*)(Call* call);

// A state's paged caches, which end it.
struct Caches {
  static constexpr i64 alignment = 2 << 20;
  i64 offset, position_bytes, capacity;  // All 0 if there are none.
  int writable_buffer;                   // Or -1. See kernels/states.h.
};

struct Model {
  IngotModelOptions options;  // With `threads` resolved.
  const Device* device;
  void* device_data;  // The device's own.
  void* own_stream;   // For the runtime's own work, where the device has streams.
  const char* weights;
  i64 weights_bytes;
  char* own_weights;         // What `weights` points to, if they are external.
  IngotOperator* operators;  // For each of Program::operators.
  const char* target;        // The name of the chosen Variant.
  Features features;
  RunFunction* runs;     // The chosen variant of each entry.
  void** state_offsets;  // Where each buffer lies in a state, as if that began at address 0.
  i64 state_bytes;
  Caches caches;
  ThreadPool pool;
};

struct State {
  const Model* model;
  char* memory;
  SparseMemory sparse;  // What `memory` points into, on the CPU, unless that was allocated.
  i64 next_position;    // In paged caches, if calls go on from where the last one ended.
  void** buffers;
  void* device_data;  // The device's own.
};

// The states of a batch.
struct Rows {
  IngotState* const* states;
  i64 count;
};

// Device memory that stays with a context between calls.
struct Allocation {
  char* data;
  i64 capacity;
  u64 last_call;        // The serial number of the last call that used it.
  u64 last_large_call;  // The same, for a good part of it.
  i64 idle_capacity;    // What it had when it was last given back for being idle.
};

struct Workspace {
  // The program's blocks, the scratch block, one for each input that may need a dense copy or is a batch's
  // addresses, one for each output of a batch's row, and one for the device's libraries.
  Allocation* blocks;
  i64 bytes;
};

// Those that run a call's bands. See bands.cpp.
struct Runner;
struct Runners {
  Runner* all;
  int count;
  i64 bytes;  // Of their workspaces, which count as the context's own.
};

struct Context : Call {
  Model* model;
  void* device_data;  // The device's own.
  void* stream;
  bool defers_checks;
  i32 (*cancel_check)(void* user);
  void* cancel_check_user;
  u32 poll_count;
  ThreadPool::Caller caller;

  // The running call.
  const IngotCall* request;
  const Entry* entry;
  bool is_preparing;  // The call is the runtime's own, of the entry that prepares external weights.
  Rows rows;          // Set while the call is of a batched program.
  u64 serial;
  i64 missed_position;  // What a paged cache had no memory for, or -1. The call then starts again.
  bool has_made_room;   // A state has got more pages of its own.
  void** outputs;       // What the host has given so far, which it is not asked for again.
  i64 output_bytes;
  i64 last_mark_ns;
  Argument* arguments;  // What Call::inputs points to.
  i64* scalars;         // An aligned copy of each scalar input.

  Workspace workspace;
  Runners runners;
  int block_count;
  int scratch_block;
  i64 part_scratch_bytes;  // The most that a chain's kernels have asked for.
  int first_row_block;
  u64 patience;  // For how many calls an idle block is kept.
  i64 memory_limit;

  i64* described_sizes;  // What describe_outputs last answered.
  i64* checked_sizes;    // Room for the same, when only the guards are wanted.
  Report report;
};

// The ABI's handles are these objects under another name.
inline Model* object_of(IngotModel* model) { return reinterpret_cast<Model*>(model); }
inline const Model* object_of(const IngotModel* model) { return reinterpret_cast<const Model*>(model); }
inline Context* object_of(IngotContext* context) { return reinterpret_cast<Context*>(context); }
inline const Context* object_of(const IngotContext* context) {
  return reinterpret_cast<const Context*>(context);
}
inline State* object_of(IngotState* state) { return reinterpret_cast<State*>(state); }
inline const State* object_of(const IngotState* state) { return reinterpret_cast<const State*>(state); }

// With the one that prepares external weights, and the alternatives.
inline int all_entry_count() {
  return ingot_program.entry_count + (ingot_program.external_weights != nullptr ? 1 : 0) +
         ingot_program.alternative_count;
}

inline IngotDevice device_of(const Model& model, const Leaf& leaf) {
  if (leaf.is_scalar || model.device->type == INGOT_DEVICE_CPU) return {INGOT_DEVICE_CPU, 0};
  return {model.device->type, model.options.device_id};
}

inline int alignment_of(const Model& model, const Leaf& leaf, int element_bytes) {
  const int wanted = leaf.is_scalar ? 1 : model.device->tensor_alignment;
  return wanted > element_bytes ? wanted : element_bytes;
}

// Zeroed host memory for bookkeeping, to be given to `free`. Null only when there is no room.
template <class T>
T* allocate_zeroed(int count) {
  return static_cast<T*>(calloc(count + 1, sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
}

template <class T>
T* create_zeroed() {
  void* memory = malloc(sizeof(T));
  return memory == nullptr ? nullptr : new (memory) T();
}

// Runs `work` as one function of the ABI that touches the device.
template <class Work>
IngotStatus on_device(Context& context, Work work) {
  const Device& device = *context.model->device;
  context.report.clear();
  if (device.enter == nullptr || device.enter(context)) {
    work();
    if (device.leave != nullptr) device.leave(context);
  }
  context.model->pool.leave(context.caller);
  return context.report.status();
}

// model.cpp
Model* create_model(const IngotModelOptions* options, Report& report);
void destroy_model(Model* model);
void* allocate(const Model& model, i64 bytes);
void release(const Model& model, void* memory, i64 bytes);

// weights.cpp
bool load_external_weights(Model& model, Report& report);

// operators.cpp
bool bind_operators(Model& model, Report& report);

// context.cpp
Context* create_context(Model& model, const IngotContextOptions* options, Report& report);
void destroy_context(Context* context);
void release_workspace(Context& context);
void release_idle_blocks(Context& context);
bool has_memory_limit(const Context& context);
bool fits_memory_limit(Context& context, i64 more_bytes);

// call.cpp
// `storage` holds the request if the host's struct has another size than ours. Null if it is refused.
const IngotCall* read_request(Context& context, const IngotCall* request, IngotCall& storage);
enum class Try : u8 { first, again };
IngotStatus run_call(Context& context, const IngotCall* request, Try attempt = Try::first);
IngotStatus describe_outputs(Context& context, const IngotCall* request, IngotTensor* outputs, int count);

bool passes_guards(Context& context, const IngotCall* request);

// bands.cpp
// False with no failure reported if the call is to run whole. That also gives a band's failure its message.
bool run_in_bands(Context& context);
void accept_help(Context& runner);  // Between two steps.
void release_idle_runners(Context& context);
void release_runners(Context& context);

// batch.cpp
IngotStatus run_batch(Context& context, const IngotCall* request, Rows rows);
bool bind_rows(Context& context);

// inputs.cpp
enum class Reads : u8 { scalars_only, all_data };
bool check_inputs(Context& context, Reads reads);
bool check_mutated_input(Context& context, const IngotTensor* tensors, int index);
bool stage_inputs(Context& context);
bool write_back_inputs(Context& context);

// outputs.cpp
// With `more_axes` than the entry's leaves have.
bool check_output_buffers(Context& context, const IngotCall& request, int more_axes = 0);
void* find_output(Context& context, const IngotCall& request, int index, const IngotTensor& description);
IngotTensor describe_leaf(const Model& model, const Leaf& leaf, const i64* sizes);

// state.cpp
bool lay_out_state(Model& model, Report& report);
State* create_state(Context& context);  // It enters the device itself.
void destroy_state(State* state);
bool use_state(Context& context, const State* state);  // Once for each state that work will touch.
bool reset_state(Context& context, State* state);
bool copy_state(Context& context, State* to, const State* from);
bool read_state(Context& context, const State* state, const char* name, const IngotTensor* to);
bool write_state(Context& context, State* state, const char* name, const IngotTensor* from);

}  // namespace ingot::rt
