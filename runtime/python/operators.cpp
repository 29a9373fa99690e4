#include "runtime/python/operators.h"

#include <cstdio>

#include "runtime/python/tensors.h"

namespace ingot::python {
namespace {

// A memoryview on the host, and an address on a GPU. It is valid only during the operator's call.
Object memory_of(const IngotTensor& tensor, int access) {
  if (tensor.device.device_type == INGOT_DEVICE_CUDA) return own(PyLong_FromVoidPtr(tensor.data));
  Py_ssize_t bytes = tensor.dtype.bits / 8;
  for (int axis = 0; axis < tensor.ndim; ++axis) bytes *= tensor.shape[axis];
  static char nothing = 0;
  return own(PyMemoryView_FromMemory(tensor.data == nullptr ? &nothing : static_cast<char*>(tensor.data),
                                     tensor.data == nullptr ? 0 : bytes, access));
}

// (memory, shape, (type code, bits, CUDA device or -1))
Object describe(const IngotTensor& tensor, int access) {
  const Object shape = shape_of(tensor);
  const Object memory = memory_of(tensor, access);
  const int device = tensor.device.device_type == INGOT_DEVICE_CUDA ? tensor.device.device_id : -1;
  return own(
      Py_BuildValue("OO(iii)", memory.get(), shape.get(), tensor.dtype.code, tensor.dtype.bits, device));
}

void call_function(PyObject* function, const IngotOperatorCall& call) {
  const Object arguments = own(PyList_New(call.argument_count));
  for (int index = 0; index < call.argument_count; ++index) {
    const IngotArgument& argument = call.arguments[index];
    const Object tensor = describe(argument.tensor, PyBUF_READ);
    Object item = own(Py_BuildValue("siiO", argument.name, argument.kind, argument.item_count, tensor.get()));
    PyList_SetItem(arguments.get(), index, item.release());
  }
  const Object outputs = own(PyList_New(call.output_count));
  for (int index = 0; index < call.output_count; ++index) {
    PyList_SetItem(outputs.get(), index, describe(call.outputs[index], PyBUF_WRITE).release());
  }
  own(PyObject_CallFunctionObjArgs(function, arguments.get(), outputs.get(), nullptr));
}

}  // namespace

IngotStatus run_operator(void* function, const IngotOperatorCall* call) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  IngotStatus status = INGOT_OK;
  try {
    call_function(static_cast<PyObject*>(function), *call);
  } catch (const Raised&) {
    if (PyErr_ExceptionMatches(PyExc_Exception) != 0)
      snprintf(call->message, call->message_capacity, "%s", take_error_text().c_str());
    status = INGOT_REFUSED;
  }
  PyGILState_Release(gil);
  return status;
}

}  // namespace ingot::python
