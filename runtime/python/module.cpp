// The extension module ingot._native. It uses Python's stable ABI, and neither torch's headers nor NumPy's.
#include <cstring>

#include "runtime/python/model.h"

// NOLINTNEXTLINE(readability-identifier-naming,bugprone-reserved-identifier): Python chooses the name.
PyMODINIT_FUNC PyInit__native() {
  using namespace ingot::python;
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "ingot._native", nullptr, -1};
  // Such a Python accepts the stable ABI's file name, but lays its objects out differently.
  if (strstr(Py_GetVersion(), "free-threading") != nullptr) {
    PyErr_SetString(PyExc_ImportError,
                    "ingot does not work with a free-threaded Python: use a build with the GIL");
    return nullptr;
  }
  return guarded([] {
    Object module = own(PyModule_Create(&definition));
    const auto add = [&](const char* name, const Object& type) {
      if (PyModule_AddObjectRef(module.get(), name, type.get()) != 0) throw Raised{};
    };
    add("Error", create_error_type());
    add("Model", create_model_type());
    add("State", create_state_type());
    add("Entry", create_entry_type());
    Turn::watch_forks();
    return module;
  });
}
