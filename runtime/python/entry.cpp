// The type _native.Entry: a call from Python. Nested and keyword arguments, and nested results, go through
// the methods _flatten and _unflatten of a subclass. Flat ones run no Python code.
#include <algorithm>
#include <exception>
#include <optional>
#include <set>

#include "runtime/python/model.h"

namespace ingot::python {
namespace {

struct Leaf {
  std::string name;  // With its role: "input x".
  Kind kind;
  bool is_mutated;
};

enum class ResultForm : char { leaf = 'l', tuple = 't', nested = 'n' };

struct Entry {
  std::shared_ptr<State> state;
  bool has_state;
  int32_t index;
  std::vector<Leaf> inputs;
  std::vector<Leaf> outputs;
  bool takes_leaves;  // The positional arguments are the leaves, in order.
  ResultForm result_form;
};

using States = std::vector<std::shared_ptr<State>>;

class Invocation {
 public:
  // With `rows`, it is a call for all of those states.
  explicit Invocation(const Entry& entry, const States* rows = nullptr)
      : entry_(entry),
        rows_(rows),
        model_(*entry.state->model),
        lease_(model_),
        workplace_(lease_.workplace()) {
    workplace_.called_state = entry.state.get();
    workplace_.signals.begin_call();
  }

  Object run(PyObject* leaves) {
    constexpr uint64_t idle_leases = 256;  // Enough to amortise allocating again.
    release_workspace(model_, idle_leases);
    view_inputs(leaves);
    lease_.use_current_stream(framework_);
    const IngotCall call = make_call();
    if (!are_tensors_plain() && rows_ == nullptr) allocate_known_outputs(call);
    const IngotStatus status = rows_ == nullptr ? call_without_gil(call) : call_batch_without_gil(call);
    note_writes(leaves, status);
    // From a custom operator or a signal handler.
    if (status != INGOT_OK && PyErr_Occurred() != nullptr) throw Raised{};
    if (failure_) throw host::Error(INGOT_OUT_OF_MEMORY, *failure_);
    workplace_.context.check(status);
    return collect_results();
  }

 private:
  Kind kind_of(const Leaf& leaf) const { return rows_ == nullptr ? leaf.kind : Kind::tensor; }

  void view_inputs(PyObject* leaves) {
    for (size_t index = 0; index < entry_.inputs.size(); ++index) {
      const Leaf& leaf = entry_.inputs[index];
      PyObject* value = PyTuple_GetItem(leaves, static_cast<Py_ssize_t>(index));
      if (value == nullptr) throw Raised{};
      View& view = workplace_.views[index];
      if (kind_of(leaf) != Kind::tensor) {
        view.of_number(value, leaf.kind, leaf.name, workplace_.inputs[index]);
        continue;
      }
      const Framework& framework =
          view.of_tensor(value, leaf.name, leaf.is_mutated, workplace_.inputs[index]);
      if (model_.is_cuda() && leaf.kind != Kind::tensor) continue;
      if (model_.is_cuda() && !framework.is_torch)
        refuse(leaf.name + " is a NumPy array, but a CUDA model takes torch tensors");
      if (framework_ == nullptr || framework.is_torch) framework_ = &framework;
    }
    if (framework_ == nullptr) framework_ = &default_framework(model_.is_cuda());
  }

  IngotCall make_call() {
    IngotCall call{.size = sizeof(IngotCall)};
    call.entry = entry_.index;
    call.inputs = workplace_.inputs.data();
    call.input_count = static_cast<int32_t>(entry_.inputs.size());
    call.state = rows_ == nullptr ? entry_.state->state.get() : nullptr;
    call.allocate_output = [](void* self, int32_t index, const IngotTensor* description, size_t bytes) {
      return static_cast<Invocation*>(self)->allocate_output(index, *description, bytes);
    };
    call.allocate_output_user = this;
    call.cancel = reinterpret_cast<const int32_t*>(&workplace_.is_cancelled);
    return call;
  }

  bool are_tensors_plain() const { return framework_->exchange != nullptr && !model_.is_cuda(); }

  // Waiting for the GIL in the middle of a call can take milliseconds, so only sizes that depend on data do.
  // Under a memory limit all do, since the library must have its say first.
  void allocate_known_outputs(const IngotCall& call) {
    if (model_.context_options.memory_limit != 0) return;
    const host::Context& context = workplace_.context;
    const auto count = static_cast<int32_t>(entry_.outputs.size());
    context.check(
        context.api().describe_outputs(context.get(), &call, workplace_.descriptions.data(), count));
    for (int32_t index = 0; index < count; ++index) {
      const IngotTensor& description = workplace_.descriptions[index];
      const bool is_known = std::all_of(description.shape, description.shape + description.ndim,
                                        [](int64_t size) { return size >= 0; });
      if (is_known && entry_.outputs[index].kind == Kind::tensor) allocate_object(index, description);
      if (failure_) throw host::Error(INGOT_OUT_OF_MEMORY, *failure_);
    }
  }

  void* allocate_object(int32_t index, const IngotTensor& description) {
    const std::string& name = entry_.outputs[index].name;
    try {
      return workplace_.results[index].allocate_object(*framework_, description, name);
    } catch (const Raised&) {
      failure_ = "cannot allocate " + name + ": " + take_error_text();
    } catch (const std::exception& error) {
      failure_ = error.what();
    }
    return nullptr;
  }

  void* allocate_output(int32_t index, const IngotTensor& description, size_t bytes) {
    Result& result = workplace_.results[index];
    if (are_tensors_plain() || kind_of(entry_.outputs[index]) != Kind::tensor) {
      return result.allocate_plain(description, bytes);
    }
    if (result.has_object()) return result.object_data();
    const PyGILState_STATE gil = PyGILState_Ensure();
    void* data = allocate_object(index, description);
    PyGILState_Release(gil);
    return data;
  }

  IngotStatus call_without_gil(const IngotCall& call) const {
    const WithoutGil unlocked;
    std::unique_lock turn(entry_.state->turn, std::defer_lock);
    if (entry_.has_state) {
      turn.lock();
      entry_.state->turn.refuse_if_torn();
    }
    return workplace_.context.api().call(workplace_.context.get(), &call);
  }

  IngotStatus call_batch_without_gil(const IngotCall& call) const {
    const host::Context& context = workplace_.context;
    if (!INGOT_API_HAS(&context.api(), call_batch))
      refuse("the library is older than batches: compile it again");
    std::vector<IngotState*> handles;
    std::set<State*>
        distinct;  // In one order for all threads, so that none waits for another that waits for it.
    for (const auto& state : *rows_) {
      handles.push_back(state->state.get());
      distinct.insert(state.get());
    }
    const WithoutGil unlocked;
    std::vector<std::unique_lock<Turn>> turns;
    for (State* state : distinct) {
      turns.emplace_back(state->turn);
      state->turn.refuse_if_torn();
    }
    return context.api().call_batch(context.get(), &call, handles.data(),
                                    static_cast<int32_t>(handles.size()));
  }

  void note_writes(PyObject* leaves, IngotStatus status) const {
    const host::Context& context = workplace_.context;
    if (status != INGOT_OK && context.api().context_has_written(context.get()) == 0) return;
    for (size_t index = 0; index < entry_.inputs.size(); ++index) {
      if (entry_.inputs[index].is_mutated)
        note_written(PyTuple_GetItem(leaves, static_cast<Py_ssize_t>(index)));
    }
  }

  Object collect_results() {
    const auto finish = [&](size_t index) {
      return workplace_.results[index].finish(kind_of(entry_.outputs[index]), *framework_);
    };
    if (entry_.result_form == ResultForm::leaf) return finish(0);
    Object results = own(PyTuple_New(static_cast<Py_ssize_t>(entry_.outputs.size())));
    for (size_t index = 0; index < entry_.outputs.size(); ++index) {
      PyTuple_SetItem(results.get(), static_cast<Py_ssize_t>(index), finish(index).release());
    }
    return results;
  }

  const Entry& entry_;
  const States* rows_;
  Model& model_;
  Lease lease_;
  Workplace& workplace_;
  const Framework* framework_ = nullptr;  // The one that answers.
  std::optional<std::string> failure_;    // Of the framework's allocator.
};

PyObject* call_entry(PyObject* self, PyObject* arguments, PyObject* keywords) {
  return guarded([&] {
    static PyObject* const flatten = PyUnicode_InternFromString("_flatten");
    static PyObject* const unflatten = PyUnicode_InternFromString("_unflatten");
    const Entry& entry = *Box<Entry>::open(self);
    const bool are_leaves = entry.takes_leaves && (keywords == nullptr || PyDict_Size(keywords) == 0) &&
                            static_cast<size_t>(PyTuple_Size(arguments)) == entry.inputs.size();
    const Object leaves =
        are_leaves ? nullptr : own(PyObject_CallMethodObjArgs(self, flatten, arguments, keywords, nullptr));
    Object results = Invocation(entry).run(are_leaves ? arguments : leaves.get());
    if (entry.result_form != ResultForm::nested) return results;
    return own(PyObject_CallMethodObjArgs(self, unflatten, results.get(), nullptr));
  });
}

// Takes a list of states and a tuple of leaves.
PyObject* call_batch(PyObject* self, PyObject* arguments) {
  return guarded([&] {
    PyObject* list = nullptr;
    PyObject* leaves = nullptr;
    if (PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &list, &PyTuple_Type, &leaves) == 0) throw Raised{};
    const Entry& entry = *Box<Entry>::open(self);
    States states;
    for (Py_ssize_t row = 0; row < PyList_Size(list); ++row) {
      PyObject* state = nullptr;
      if (PyArg_Parse(PyList_GetItem(list, row), "O!", Box<State>::type, &state) == 0) throw Raised{};
      states.push_back(Box<State>::open(state));
    }
    return Invocation(entry, &states).run(leaves);
  });
}

// From a list of (name, kind, is_mutated).
std::vector<Leaf> read_leaves(PyObject* list) {
  std::vector<Leaf> leaves;
  for (Py_ssize_t index = 0; index < PyList_Size(list); ++index) {
    const char* name = nullptr;
    const char* kind = nullptr;
    int is_mutated = 0;
    if (PyArg_ParseTuple(PyList_GetItem(list, index), "ssp", &name, &kind, &is_mutated) == 0) throw Raised{};
    leaves.push_back({name, static_cast<Kind>(kind[0]), is_mutated != 0});
  }
  return leaves;
}

PyObject* new_entry(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  return guarded([&] {
    PyObject* state = nullptr;
    int has_state = 0;
    int index = 0;
    PyObject* inputs = nullptr;
    PyObject* outputs = nullptr;
    int takes_leaves = 0;
    const char* result_form = nullptr;
    if (PyArg_ParseTuple(arguments, "O!piO!O!ps", Box<State>::type, &state, &has_state, &index, &PyList_Type,
                         &inputs, &PyList_Type, &outputs, &takes_leaves, &result_form) == 0) {
      throw Raised{};
    }
    return Box<Entry>::make(
        type, std::make_shared<Entry>(Entry{Box<State>::open(state), has_state != 0, index,
                                            read_leaves(inputs), read_leaves(outputs), takes_leaves != 0,
                                            static_cast<ResultForm>(result_form[0])}));
  });
}

}  // namespace

Object create_entry_type() {
  static PyMethodDef methods[] = {{"_call_batch", call_batch, METH_VARARGS, nullptr}, {}};
  return Box<Entry>::create_type("ingot._native.Entry", new_entry, methods, call_entry);
}

}  // namespace ingot::python
