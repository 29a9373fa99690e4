// A call for many states: by the entry's batched program if it has one that takes the call, and else row by
// row.
#include <cstring>

#include "kernels/states.h"
#include "runtime/objects.h"
#include "runtime/tensors.h"

namespace ingot::rt {
namespace {

// Host memory that lasts for a scope.
template <class T>
class Array {
 public:
  Array(i64 count, Report& report) : items_(allocate_zeroed<T>(static_cast<int>(count))) {
    if (items_ == nullptr) report.fail(INGOT_OUT_OF_MEMORY, "there is no memory for a batch");
  }
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  ~Array() { free(items_); }
  T* get() const { return items_; }  // Null if the report says that there was no room.

 private:
  T* items_;
};

bool check_states(Context& context, Rows rows) {
  Report& report = context.report;
  if (ingot_program.state_count == 0)
    return report.fail(INGOT_REFUSED, "the library has no state, so it takes no batch of states");
  if (rows.states == nullptr || rows.count < 1)
    return report.fail(INGOT_REFUSED, "a batch needs at least one state");
  struct Named {
    u64 address;
    i64 row;
  };
  const Array<Named> sorted(rows.count, report);
  if (sorted.get() == nullptr) return false;
  for (i64 row = 0; row < rows.count; ++row) {
    const State* state = object_of(rows.states[row]);
    if (state == nullptr || state->model != context.model)
      return report.fail(INGOT_REFUSED, "row %ld: the state %s", row,
                         state == nullptr ? "is null" : "belongs to another model");
    sorted.get()[row] = {reinterpret_cast<u64>(state), row};
  }
  qsort(sorted.get(), rows.count, sizeof(Named),
        [](const void* a, const void* b) { return memcmp(a, b, sizeof(u64)); });
  for (const Named* each = sorted.get() + 1; each < sorted.get() + rows.count; ++each) {
    if (each[-1].address == each->address)
      return report.fail(INGOT_REFUSED, "rows %ld and %ld have the same state", each[-1].row, each->row);
  }
  return true;
}

bool check_request(Context& context, const IngotCall& request, i64 rows) {
  Report& report = context.report;
  const Entry& entry = ingot_program.entries[request.entry];
  if (request.state != nullptr) return report.fail(INGOT_REFUSED, "IngotCall.state must be null in a batch");
  const int count = request.inputs == nullptr ? 0 : request.input_count;
  if (count != entry.input_count)
    return report.fail(INGOT_REFUSED, "%s takes %d inputs but got %d", entry.name, entry.input_count, count);
  for (int index = 0; index < count; ++index) {
    const Leaf& leaf = entry.inputs[index];
    const IngotTensor& tensor = request.inputs[index];
    if (!check_tensor(tensor, leaf.type, leaf.rank + 1, "the batch's input", leaf.name, report)) return false;
    if (tensor.shape[0] != rows)
      return report.fail(INGOT_REFUSED, "input %s has %ld rows, but there are %ld states", leaf.name,
                         tensor.shape[0], rows);
  }
  return true;
}

// Calls the entry point for one row at a time. A row's outputs go to workspace, and from there to their
// places.
class RowCalls {
 public:
  RowCalls(Context& context, const IngotCall& whole, Rows rows)
      : context_(context),
        whole_(whole),
        rows_(rows),
        entry_(ingot_program.entries[whole.entry]),
        inputs_(entry_.input_count, context.report),
        outputs_(entry_.output_count, context.report) {}

  // Whether each row passes the checks that come before its first write. Nothing is changed.
  bool check() {
    const bool defers = context_.defers_checks;
    context_.defers_checks = false;
    context_.only_checks = true;
    const bool passes = run();
    context_.only_checks = false;
    context_.defers_checks = defers;
    return passes;
  }

  bool run() {
    bool has_written = false;
    for (row_ = 0; row_ < rows_.count && context_.report.status() == INGOT_OK; ++row_) {
      const bool is_done = call_row() && (context_.only_checks || deliver_outputs());
      context_.has_written = has_written = has_written || context_.has_written;
      if (!is_done) name_row();
    }
    return context_.report.status() == INGOT_OK;
  }

 private:
  struct Output {
    i64 sizes[StridedCopy::max_rank + 1];  // Of the whole.
    i32 rank;                              // Of a row.
    i64 row_bytes;
    char *whole, *row;
    i64 number;
  };

  IngotTensor row_of(IngotTensor tensor) const {
    const i64 stride = tensor.strides != nullptr ? tensor.strides[0] * element_bytes(tensor)
                                                 : dense_bytes(tensor) / rows_.count;
    if (tensor.data != nullptr) tensor.data = static_cast<char*>(tensor.data) + row_ * stride;
    if (tensor.strides != nullptr) ++tensor.strides;
    ++tensor.shape, --tensor.ndim;
    return tensor;
  }

  bool call_row() {
    for (int index = 0; index < entry_.input_count; ++index)
      inputs_.get()[index] = row_of(whole_.inputs[index]);
    IngotCall request = whole_;
    request.size = sizeof request;
    request.inputs = inputs_.get();
    request.state = rows_.states[row_];
    request.outputs = nullptr;
    request.allocate_output = [](void* self, i32 index, const IngotTensor* description,
                                 size_t bytes) -> void* {
      return static_cast<RowCalls*>(self)->room_for(index, *description, static_cast<i64>(bytes));
    };
    request.allocate_output_user = this;
    if (context_.only_checks) request.on_step = nullptr;
    return run_call(context_, &request) == INGOT_OK && (row_ > 0 || !context_.only_checks || check_whole());
  }

  // What only shows in all rows together, now that the first has chosen the program.
  bool check_whole() const {
    for (int index = 0; index < entry_.input_count; ++index) {
      if (context_.entry->inputs[index].is_mutated && !check_mutated_input(context_, whole_.inputs, index))
        return false;
    }
    return check_output_buffers(context_, whole_, 1);
  }

  char* room_for(int index, const IngotTensor& description, i64 bytes) {
    Output& output = outputs_.get()[index];
    if (!context_.only_checks &&
        !(row_ == 0 ? find_whole(index, description) : check_shape(index, description)))
      return nullptr;
    output.row_bytes = bytes;
    output.row = entry_.outputs[index].is_scalar
                     ? reinterpret_cast<char*>(&output.number)
                     : reserve(&context_, context_.first_row_block + index, bytes);
    return output.row;
  }

  bool find_whole(int index, IngotTensor description) const {
    Output& output = outputs_.get()[index];
    output.rank = description.ndim;
    output.sizes[0] = rows_.count;
    for (int axis = 0; axis < output.rank; ++axis) output.sizes[axis + 1] = description.shape[axis];
    description.shape = output.sizes, ++description.ndim;
    output.whole = static_cast<char*>(find_output(context_, whole_, index, description));
    return context_.report.status() == INGOT_OK;
  }

  bool check_shape(int index, const IngotTensor& description) const {
    const Output& output = outputs_.get()[index];
    bool is_same = description.ndim == output.rank;
    for (int axis = 0; is_same && axis < output.rank; ++axis)
      is_same = description.shape[axis] == output.sizes[axis + 1];
    return is_same || context_.report.fail(INGOT_REFUSED, "output %s has another shape than in row 0",
                                           entry_.outputs[index].name);
  }

  bool deliver_outputs() {
    const auto copy_rows = [&] {
      for (int index = 0; index < entry_.output_count; ++index) {
        const Output& output = outputs_.get()[index];
        if (output.row_bytes == 0) continue;
        const Device& device = entry_.outputs[index].is_scalar ? host_device : *context_.model->device;
        if (!device.copy(context_, output.whole + row_ * output.row_bytes, output.row, output.row_bytes))
          return;
      }
    };
    return on_device(context_, copy_rows) == INGOT_OK;
  }

  void name_row() const {
    const Report cause = context_.report;
    context_.report.clear();
    context_.report.fail(cause.status(), "row %ld: %s", row_, cause.text());
  }

  Context& context_;
  const IngotCall& whole_;
  Rows rows_;
  const Entry& entry_;
  Array<IngotTensor> inputs_;
  Array<Output> outputs_;
  i64 row_ = 0;
};

// Nothing has happened if it returns false.
bool try_batched_program(Context& context, const IngotCall& request, Rows rows, Try attempt) {
  if (rows.count == 1 || ingot_program.entries[request.entry].batched == 0) return false;
  for (i64 row = 0; row < rows.count; ++row) {
    if (!is_aligned(object_of(rows.states[row])->memory, state_unit))
      return false;  // From a careless allocator.
  }
  context.rows = rows;
  const bool takes_call = passes_guards(context, &request);
  context.report.clear();
  if (takes_call) run_call(context, &request, attempt);
  context.rows = {};
  return takes_call;
}

// A batched program names a refused row, but not the value that is wrong in it. The rows' own checks do, and
// they make room where only that was lacking.
void explain_or_repeat(Context& context, const IngotCall& request, Rows rows) {
  while (context.report.status() == INGOT_REFUSED && !context.has_written) {
    const Report cause = context.report;
    context.report.clear();
    context.has_made_room = false;
    const bool passes = RowCalls(context, request, rows).check();
    if (passes && context.has_made_room && try_batched_program(context, request, rows, Try::again)) continue;
    if (passes || (context.report.status() != INGOT_REFUSED && !context.has_made_room))
      context.report = cause;
    return;
  }
}

}  // namespace

bool bind_rows(Context& context) {
  const auto [states, count] = context.rows;
  const Array<i64> addresses(count, context.report);
  if (addresses.get() == nullptr) return false;
  for (i64 row = 0; row < count; ++row) {
    if (!use_state(context, object_of(states[row]))) return false;
    addresses.get()[row] = reinterpret_cast<i64>(object_of(states[row])->memory) / state_unit;
  }
  const int input = context.entry->input_count;
  const i64 bytes = count * static_cast<i64>(sizeof(i64));
  char* table = reserve(&context, context.scratch_block + 1 + input, bytes);
  context.arguments[input].data = table;
  context.state = context.model->state_offsets;
  if (table == nullptr) return false;
  const Device& device = *context.model->device;
  return device.store_words != nullptr
             ? device.store_words(context, reinterpret_cast<i64*>(table), addresses.get(), count)
             : device.copy(context, table, addresses.get(), bytes);
}

IngotStatus run_batch(Context& context, const IngotCall* request, Rows rows) {
  context.report.clear();
  context.has_written = false;
  IngotCall storage;
  request = read_request(context, request, storage);
  if (request == nullptr || !check_states(context, rows) || !check_request(context, *request, rows.count))
    return context.report.status();
  if (!try_batched_program(context, *request, rows, Try::first)) {
    RowCalls calls(context, *request, rows);
    if (calls.check()) calls.run();
  } else {
    explain_or_repeat(context, *request, rows);
  }
  const IngotStatus status = context.report.status();
  return status == INGOT_REFUSED && context.has_written ? INGOT_FAILED_MIDWAY : status;
}

}  // namespace ingot::rt
