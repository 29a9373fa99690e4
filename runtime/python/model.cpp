// The types _native.Model and _native.State.
#include "runtime/python/model.h"

#include <deque>

#include "runtime/python/operators.h"

namespace ingot::python {
namespace {

// Calls `use` with each key and value of a dict. The dict keeps the keys' text.
template <class Use>
void for_each_item(PyObject* dict, Use use) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) {
    const char* name = PyUnicode_AsUTF8AndSize(key, nullptr);
    if (name == nullptr) throw Raised{};
    use(name, value);
  }
}

// `weights` is None, a path as bytes, or a dict of tensors. `operators` must outlive the model.
host::Model create_model(const char* path, IngotModelOptions options, PyObject* weights,
                         PyObject* operators) {
  std::deque<View> views;
  std::vector<IngotWeight> tensors;
  if (PyBytes_Check(weights)) options.weights_path = PyBytes_AsString(weights);
  if (PyDict_Check(weights)) {
    tensors.reserve(PyDict_Size(weights) + 1);
    for_each_item(weights, [&](const char* name, PyObject* value) {
      tensors.push_back({name, {}});
      views.emplace_back().of_tensor(value, std::string("weight ") + name, false, tensors.back().tensor);
    });
    options.weights = tensors.data();
    options.weight_count = tensors.size();
  }
  std::vector<IngotOperator> functions;
  for_each_item(operators,
                [&](const char* name, PyObject* value) { functions.push_back({name, run_operator, value}); });
  options.operators = functions.data();
  options.operator_count = functions.size();
  const WithoutGil unlocked;
  return host::Model(path, options);
}

PyObject* new_model(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  return guarded([&] {
    const char* path = nullptr;
    IngotModelOptions options{};
    IngotContextOptions context_options{};
    PyObject* weights = nullptr;
    PyObject* operators = nullptr;
    if (PyArg_ParseTuple(arguments, "yiikkOO!", &path, &options.threads, &options.device_id,
                         &context_options.memory_limit, &context_options.defer_checks, &weights, &PyDict_Type,
                         &operators) == 0) {
      throw Raised{};
    }
    const host::Model model = create_model(path, options, weights, operators);
    const bool is_cuda = strcmp(model.api().model_target(model.get()), "cuda") == 0;
    return Box<Model>::make(
        type, std::make_shared<Model>(Model{model, context_options, is_cuda ? options.device_id : -1}));
  });
}

PyObject* describe(PyObject* self, PyObject* /*unused*/) {
  const host::Model& model = Box<Model>::open(self)->model;
  const IngotApi& api = model.api();
  return Py_BuildValue("ysi", api.signature(), api.model_target(model.get()), api.model_threads(model.get()));
}

PyObject* wait(PyObject* self, PyObject* /*unused*/) {
  return guarded([&] {
    wait_for_device(*Box<Model>::open(self));
    return none();
  });
}

PyObject* release_all_workspace(PyObject* self, PyObject* /*unused*/) {
  release_workspace(*Box<Model>::open(self), 0);
  return none().release();
}

PyObject* held_workspace(PyObject* self, PyObject* /*unused*/) {
  return PyLong_FromUnsignedLongLong(workspace_bytes(*Box<Model>::open(self)));
}

PyObject* new_state(PyTypeObject* type, PyObject* arguments, PyObject* /*keywords*/) {
  return guarded([&] {
    PyObject* owner = nullptr;
    if (PyArg_ParseTuple(arguments, "O!", Box<Model>::type, &owner) == 0) throw Raised{};
    const std::shared_ptr<Model>& model = Box<Model>::open(owner);
    const Lease lease(*model);
    lease.use_current_stream(nullptr);
    return Box<State>::make(type, std::make_shared<State>(model, lease.workplace().context));
  });
}

// `work` runs without the GIL, and returns a status.
template <class Work>
Object work_on(State& state, Work work) {
  const Lease lease(*state.model);
  lease.use_current_stream(nullptr);
  const host::Context& context = lease.workplace().context;
  const IngotStatus status = [&] {
    const WithoutGil unlocked;
    return work(context.api(), context.get());
  }();
  context.check(status);
  return none();
}

PyObject* cancel(PyObject* self, PyObject* /*unused*/) {
  const State& state = *Box<State>::open(self);
  for (const auto& workplace : state.model->workplaces) {
    if (workplace->called_state == &state) workplace->is_cancelled = 1;
  }
  return none().release();
}

PyObject* reset(PyObject* self, PyObject* /*unused*/) {
  return guarded([&] {
    State& state = *Box<State>::open(self);
    return work_on(state, [&](const IngotApi& api, IngotContext* context) {
      const std::scoped_lock turn(state.turn);
      state.turn.mend();
      return api.state_reset(context, state.state.get());
    });
  });
}

PyObject* copy_from(PyObject* self, PyObject* arguments) {
  return guarded([&] {
    PyObject* other = nullptr;
    if (PyArg_ParseTuple(arguments, "O!", Box<State>::type, &other) == 0) throw Raised{};
    State& to = *Box<State>::open(self);
    State& from = *Box<State>::open(other);
    if (&to == &from) return none();
    return work_on(to, [&](const IngotApi& api, IngotContext* context) {
      const std::scoped_lock turn(to.turn, from.turn);
      from.turn.refuse_if_torn();
      return api.state_copy(context, to.state.get(), from.state.get());
    });
  });
}

PyObject* transfer(PyObject* self, PyObject* arguments) {
  return guarded([&] {
    const char* name = nullptr;
    PyObject* value = nullptr;
    int is_read = 0;
    if (PyArg_ParseTuple(arguments, "sOp", &name, &value, &is_read) == 0) throw Raised{};
    View view;
    IngotTensor tensor{};
    view.of_tensor(value, std::string("the tensor for ") + name, is_read != 0, tensor);
    State& state = *Box<State>::open(self);
    return work_on(state, [&](const IngotApi& api, IngotContext* context) {
      const std::scoped_lock turn(state.turn);
      state.turn.refuse_if_torn();
      return is_read != 0 ? api.state_read(context, state.state.get(), name, &tensor)
                          : api.state_write(context, state.state.get(), name, &tensor);
    });
  });
}

}  // namespace

Object create_model_type() {
  static PyMethodDef methods[] = {{"describe", describe, METH_NOARGS, nullptr},
                                  {"wait", wait, METH_NOARGS, nullptr},
                                  {"release_workspace", release_all_workspace, METH_NOARGS, nullptr},
                                  {"workspace_bytes", held_workspace, METH_NOARGS, nullptr},
                                  {}};
  return Box<Model>::create_type("ingot._native.Model", new_model, methods);
}

Object create_state_type() {
  static PyMethodDef methods[] = {{"reset", reset, METH_NOARGS, nullptr},
                                  {"cancel", cancel, METH_NOARGS, nullptr},
                                  {"copy_from", copy_from, METH_VARARGS, nullptr},
                                  {"transfer", transfer, METH_VARARGS, nullptr},
                                  {}};
  return Box<State>::create_type("ingot._native.State", new_state, methods);
}

}  // namespace ingot::python
