// The seam between the runtime and the hardware that holds a model's tensors.
#pragma once

#include "runtime/report.h"

namespace ingot::rt {

struct Allocation;
struct Context;
struct Model;
struct State;

// A copy between two layouts of one shape, with no empty axis. Either address may be misaligned.
struct StridedCopy {
  static constexpr int max_rank = 64;
  char* to;
  const char* from;
  int element_bytes;
  int rank;  // At least 1. Axes of size 1 are dropped and adjacent ones merged.
  i64 sizes[max_rank];
  i64 to_strides[max_rank];  // In bytes.
  i64 from_strides[max_rank];
};

// States that take memory only for what has been written to them. Their addresses never change.
struct SparseStates {
  bool (*suits)(const Model& model);
  char* (*map)(State& state);  // Null if there is no room.
  void (*unmap)(State& state);
  bool (*clear)(Context& context, State& state);  // To zeros.
  bool (*copy)(Context& context, State& to, const State& from);

  // Optional, where writing a page does not bring it. See kernels/states.h.
  bool (*make_room)(Context& context, State& state, i64 positions);  // After those written so far.
};

// A function that returns false has filled in the report. A hook marked optional may be null.
struct Device {
  i32 type;              // INGOT_DEVICE_*
  i32 tensor_alignment;  // What kernels assume of a tensor's address, beyond its element's alignment.

  // Optional. On entry Model::weights is in host memory, and with external weights it stays there. A failed
  // open leaves Model::device_data null, and is not followed by a close.
  bool (*open_model)(Model& model, Report& report);
  void (*close_model)(Model& model);
  bool (*open_context)(Context& context);
  void (*close_context)(Context& context);
  bool (*open_state)(State& state);   // False if there is no memory.
  void (*close_state)(State& state);  // Waits for the work that uses it.

  // Optional. They bracket every function of the ABI that works on Context::stream, which may differ from the
  // last time. `leave` follows a successful `enter` even if the work failed, and may report a failure itself.
  bool (*enter)(Context& context);
  void (*leave)(Context& context);

  // Optional, and only between those two.
  bool (*submit)(
      Context& context);  // Hands the work so far to the stream, and fails if one of its checks does.
  bool (*synchronize)(Context& context);
  bool (*use_state)(Context& context, const State& state);  // Orders the work behind the state's last use.

  // Optional. `wait` is context_wait. `retire` releases a block of workspace once no work can use it.
  bool (*wait)(Context& context);
  void (*retire)(Context& context, const Allocation& block);

  const SparseStates* sparse_states;  // Unless the host has an allocator.

  // Aligned to 64 bytes at least; null when there is no room. The host's allocator replaces these.
  void* (*allocate)(const Model& model, i64 bytes);
  void (*release)(const Model& model, void* memory, i64 bytes);

  // One side of `copy` may be host memory; the host may use that side as soon as it returns.
  bool (*copy)(Context& context, void* to, const void* from, i64 bytes);
  bool (*copy_strided)(Context& context, const StridedCopy& copy);
  // Optional. A `copy` of a few numbers from the host, which waits for nothing.
  bool (*store_words)(Context& context, i64* to, const i64* from, i64 count);
};

extern const Device host_device;

}  // namespace ingot::rt
