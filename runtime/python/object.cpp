#include "runtime/python/object.h"

#include <cxxabi.h>

#include <cstring>

namespace ingot::python {
namespace {

PyObject* error_type = nullptr;

// It raises nothing, since the model's C frames may lie between it and Python.
std::string text_of(PyObject* value) {
  const Object text(PyObject_Str(value));
  const Object bytes(text ? PyUnicode_AsEncodedString(text.get(), "utf-8", "backslashreplace") : nullptr);
  if (bytes) return PyBytes_AsString(bytes.get());
  PyErr_Clear();
  return "(unprintable)";
}

const char* name_of(IngotStatus status) {
  switch (status) {
    case INGOT_REFUSED: return "refused";
    case INGOT_FAILED_MIDWAY: return "failed_midway";
    case INGOT_CANCELLED: return "cancelled";
    case INGOT_OUT_OF_MEMORY: return "out_of_memory";
    case INGOT_UNSUITABLE_HARDWARE: return "unsuitable_hardware";
    case INGOT_DEVICE_ERROR: return "device_error";
    default: return "unknown";
  }
}

void raise_error(const host::Error& failure) {
  const auto length = static_cast<Py_ssize_t>(strlen(failure.what()));
  const Object error(
      PyObject_CallFunction(error_type, "N", PyUnicode_DecodeUTF8(failure.what(), length, "replace")));
  const Object status(error ? PyUnicode_FromString(name_of(failure.status())) : nullptr);
  if (status && PyObject_SetAttrString(error.get(), "status", status.get()) == 0) {
    PyErr_SetObject(error_type, error.get());
  }
}

}  // namespace

std::string take_error_text() {
  PyObject* parts[3] = {};
  PyErr_Fetch(&parts[0], &parts[1], &parts[2]);
  const Object type(parts[0]);
  const Object value(parts[1]);
  const Object traceback(parts[2]);
  const std::string text = value ? text_of(value.get()) : "";
  return text.substr(0, text.find('\n'));  // torch may add a C++ stack trace.
}

std::string type_name_of(PyObject* value) { return text_of(own(PyType_GetName(Py_TYPE(value))).get()); }

void raise_current_exception() {
  try {
    throw;
  } catch (const abi::__forced_unwind&) {
    throw;
  } catch (const Raised&) {
    return;
  } catch (const host::Error& failure) {
    raise_error(failure);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& failure) {
    PyErr_SetString(PyExc_SystemError, failure.what());
  }
}

Object create_error_type() {
  const Object attributes = own(Py_BuildValue("{ss}", "status", name_of(INGOT_REFUSED)));
  Object type =
      own(PyErr_NewExceptionWithDoc("ingot.Error", "A refusal or failure. `status` says which kind.",
                                    PyExc_RuntimeError, attributes.get()));
  error_type = Py_NewRef(type.get());
  return type;
}

}  // namespace ingot::python
