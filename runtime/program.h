// What generated code and the runtime know of each other. Both are linked into one library, so this is
// not part of the stable ABI. It includes no system header.
#pragma once

#include "kernels/chain_limits.h"
#include "kernels/element_types.h"
#include "kernels/features.h"
#include "kernels/types.h"

namespace ingot::rt {

// An input as generated code sees it: dense, row-major, and of the declared type and rank.
struct Argument {
  void* data;
  const i64* sizes;
};

// Some lines of one image, which are all that a link of a chain is to compute for now.
struct Part {
  i64 image, begin, end;
  i64 all_rows;  // The pixels of the whole result, which decide the order of its sums.
  char* scratch;
  i64 scratch_bytes;  // A kernel that fails for lack of more leaves here what it needs.
};

// One running call. The runtime's context derives from it.
struct Call {
  const Argument* inputs;
  const char* weights;  // Aligned to 64 bytes, on the model's device.
  void* const* state;   // One buffer for each of Program::state.
  int threads;          // Workers of parallel_for are numbered below this.
  Features features;    // Of the processor, as far as the model may use them.
  bool has_written;     // Generated code sets it before it first changes state or an input.
  bool is_profiled;     // Whether generated code calls `mark`.
  bool only_checks;  // Then it returns false, with no failure, after the checks that precede its first write.
  Part* part;        // If it is set, this is no context, and has one thread and the part's scratch.
};

// A number inside a message.
struct Shown {
  constexpr Shown(i64 value) : integer(value) {}              // NOLINT(google-explicit-constructor)
  constexpr Shown(f64 value) : real(value), is_real(true) {}  // NOLINT(google-explicit-constructor)
  i64 integer = 0;
  f64 real = 0;
  bool is_real = false;
};

// Each function that can fail records the status and message in the call and returns false or null.
// Generated code then returns false at once.

// Fails the call. Each "{}" in `text` takes the next of `values`.
bool refuse(Call* call, const char* text, const Shown* values, int count);

// Workspace block number `block`, grown to `bytes` and aligned to 64; growing loses its content. Blocks
// stay with the context between calls. Block 0 is the arena. Never null for success, even with no bytes.
char* reserve(Call* call, int block, i64 bytes);

// Like `reserve`, for memory that one kernel uses while it runs.
char* scratch(Call* call, i64 bytes);

// Comes before a call writes about that many positions of its states' paged caches.
bool make_room(Call* call, i64 positions);

// Storage for output `index`, whose rank and type are declared. Never null for success.
void* output(Call* call, int index, const i64* sizes);

// False once the host has cancelled the call. The first is for between steps, and the second for any of a
// long kernel's threads.
bool keep_going(Call* call);
bool keep_going_in_kernel(Call* call);

// Runs `task` over pieces of [0, count) and returns when all are done. Pieces hold at least `grain` items,
// so `count <= grain` runs inline. No two pieces run at once with the same `worker`. It fails if the
// call is cancelled midway.
using Task = void (*)(const void* closure, i64 begin, i64 end, int worker);
bool parallel_for(Call* call, i64 count, i64 grain, Task task, const void* closure);

// Whether the call has AMX and Linux lets this process use it. The first use asks.
bool may_use_amx(const Call* call);

// With a profile attached, charges the time since the previous mark to Entry step `step`.
void mark(Call* call, int step, f64 flops, f64 bytes);

// One step of a program, as its wrapper calls it.
union Slot {
  const void* pointer;
  i64 integer;
  f64 real;
};
using Routine = bool (*)(Call* call, const Slot* arguments, int step);

// A convolution in a chain. Line y of its result reads `reach` lines from y * stride - padding on.
struct Link {
  Routine routine;
  const Slot* arguments;
  int argument_count, step;
  i64 height, width;
  i64 line_bytes;  // 0 for the last link, whose result alone is read after the chain.
  i64 reach, stride, padding;
  int source;              // The link whose result its windows read, or -1.
  u32 addends;             // A bit for each link whose result it reads point by point.
  int places[most_links];  // Of each link's result among the arguments, or -1.
};

struct Chain {
  const Link* links;
  int count;
  i64 images;
  i64 cache_bytes;  // What the weights leave of a core's cache.
};

bool run_chain(Call* call, const Chain& chain);

struct Leaf {
  const char* name;
  DType type;
  int rank;
  bool is_mutated;
  bool is_scalar;  // A Python number: a rank-0 tensor in host memory on every device.
};

struct StateBuffer {
  const char* name;
  DType type;
  int rank;
  const i64* sizes;
  i64 initial_offset;  // Where the weights hold its first value.
  bool starts_zero = false;
  // A paged cache has this axis outermost, and the same position of the others lies between two of its own.
  int position_axis = -1;
  i64 position_bytes = 0;
};

// The code of one entry point for one machine.
struct Variant {
  const char* name;
  Features needs;  // Of the host's processor.
  bool (*run)(Call* call);
};

struct Entry {
  const char* name;
  const Leaf* inputs;
  int input_count;
  const Leaf* outputs;
  int output_count;
  const Variant* variants;  // Best first.
  int variant_count;
  int block_count;
  int step_count;
  // Checks the entry guards and writes all outputs' sizes in a row, with -1 for one that depends on data.
  // It reads the data of scalar inputs only.
  bool (*output_sizes)(Call* call, i64* sizes);
  // The place in Program::entries of what to try if those guards refuse the call, or 0. It has the same
  // leaves, but for the outputs' ranks and which inputs it writes.
  int next_alternative = 0;
  int first_step = 0;  // An alternative's steps follow its entry point's in the signature.
  // The place of its program for many states, or 0. That takes the addresses of the states after its inputs,
  // and the buffers' places within a state as Call::state.
  int batched = 0;
  // If not 0, rows are independent, and a band with this many bytes of input and rows is worth running apart.
  i64 band_bytes = 0, band_rows = 0;
};

// A name in the state dict of one input of the preparation. Tied weights have several.
struct WeightName {
  const char* name;
  int input;
  const i64* sizes;
};

// The entry after the last of Program::entries prepares the start of Call::weights when a model is created.
// The weights that the library holds come after that.
struct ExternalWeights {
  const WeightName* names;
  int name_count;
  const i64* output_offsets;
  int output_count;
  i64 prepared_bytes;
  const char* const* state_dict;  // Every name that the module had, needed or not, sorted.
  int state_dict_count;
};

// Dense, in the memory of the model's device.
struct OperatorTensor {
  DType type = DType::u8;
  int rank = 0;
  const void* data = nullptr;
  const i64* sizes = nullptr;
};

// An IngotArgument in the making.
struct OperatorArgument {
  const char* name;
  int kind;
  int item_count;
  OperatorTensor value = {};
};

struct OperatorCall {
  const char* name;
  const OperatorArgument* arguments;
  int argument_count;
  const OperatorTensor* outputs;
  int output_count;
};

// Runs one of Program::operators.
bool call_operator(Call* call, const OperatorCall& site);

struct Device;

struct Program {
  const char* signature;  // JSON, also the content of the section ".ingot.signature".
  const Entry* entries;
  int entry_count;
  const StateBuffer* state;
  int state_count;
  const Device* device = nullptr;  // Null for the CPU. See runtime/device.h.
  const ExternalWeights* external_weights = nullptr;
  const char* const* operators = nullptr;  // The custom ones, which the host supplies.
  int operator_count = 0;
  int alternative_count = 0;  // With the batched programs. They end `entries`.
};

// Where the weights are, counted in bytes from this object. It is filled in after linking.
struct WeightsLocation {
  i64 offset;
  i64 size;
  i64 is_sealed = 0;  // Whether `weights_seal` follows them.
};

// It ends a library's file, so it is missing where a copy has stopped early and left zeros.
constexpr char weights_seal[] = "ingot end";

}  // namespace ingot::rt

extern "C" const ingot::rt::Program ingot_program;  // Defined by generated code.
