// Python references, errors and types, in C++ terms.
#pragma once

#include <Python.h>

#include <memory>
#include <new>
#include <string>

#include "runtime/include/ingot.hpp"

namespace ingot::python {

// Thrown when a Python exception is already set.
struct Raised {};

struct Release {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Object = std::unique_ptr<PyObject, Release>;

// Takes the result of a function that returns a new reference, or null on failure.
inline Object own(PyObject* object) {
  if (object == nullptr) throw Raised{};
  return Object(object);
}

[[noreturn]] inline void refuse(const std::string& message) { throw host::Error(INGOT_REFUSED, message); }

// Clears the Python exception and gives its text.
std::string take_error_text();
std::string type_name_of(PyObject* value);

// Turns the C++ exception being handled into a Python one.
void raise_current_exception();
Object create_error_type();

// Runs the body of a function that Python calls.
template <class Body>
PyObject* guarded(Body body) {
  try {
    return body().release();
  } catch (...) {
    raise_current_exception();
    return nullptr;
  }
}

inline Object none() { return Object(Py_NewRef(Py_None)); }

class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  // A daemon thread is unwound from here when the interpreter exits.
  ~WithoutGil() noexcept(false) { PyEval_RestoreThread(thread_); }

 private:
  PyThreadState* thread_;
};

// A Python object that shares a C++ one. It holds no Python reference, so it is in no cycle.
template <class Value>
struct Box {
  PyObject base;
  std::shared_ptr<Value> value;

  static inline PyTypeObject* type = nullptr;

  static const std::shared_ptr<Value>& open(PyObject* object) {
    return reinterpret_cast<Box*>(object)->value;
  }

  static Object make(PyTypeObject* subtype, std::shared_ptr<Value> value) {
    Object object = own(PyType_GenericAlloc(subtype, 0));
    new (&reinterpret_cast<Box*>(object.get())->value) std::shared_ptr<Value>(std::move(value));
    return object;
  }

  static void destroy(PyObject* object) {
    PyTypeObject* subtype = Py_TYPE(object);
    reinterpret_cast<Box*>(object)->value.~shared_ptr();
    reinterpret_cast<freefunc>(PyType_GetSlot(subtype, Py_tp_free))(object);
    Py_DECREF(reinterpret_cast<PyObject*>(subtype));
  }

  // `behaviour` is one more slot: the methods, or the call.
  static Object create_type(const char* name, newfunc create, PyMethodDef* methods,
                            ternaryfunc call = nullptr) {
    PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create)},
                           {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                           {Py_tp_methods, methods},
                           {call == nullptr ? 0 : Py_tp_call, reinterpret_cast<void*>(call)},
                           {0, nullptr}};
    PyType_Spec specification{name, sizeof(Box), 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    Object created = own(PyType_FromSpec(&specification));
    type = reinterpret_cast<PyTypeObject*>(Py_NewRef(created.get()));
    return created;
  }
};

}  // namespace ingot::python
