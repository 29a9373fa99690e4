// The CUDA driver, loaded on first use, so that ingot builds and runs without it.
#pragma once

#include <dlfcn.h>
#include <fmt/core.h>

#include "runtime/include/ingot.hpp"

namespace ingot::cmd {

template <class... Arguments>
auto driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) throw host::Error(INGOT_UNSUITABLE_HARDWARE, "the CUDA driver is missing");
  return reinterpret_cast<int (*)(Arguments...)>(function);
}

inline void check_driver(int result, const char* name) {
  if (result != 0)
    throw host::Error(INGOT_DEVICE_ERROR, fmt::format("{} failed with CUDA error {}", name, result));
}

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  check_driver(driver_function<Arguments...>(name)(arguments...), name);
}

// The model has initialised the driver, and works in the same context.
inline void enter_primary_context() {
  static void* const context = [] {
    int device = 0;
    void* primary = nullptr;
    call_driver("cuDeviceGet", &device, 0);
    call_driver("cuDevicePrimaryCtxRetain", &primary, device);
    return primary;
  }();
  call_driver("cuCtxSetCurrent", context);
}

}  // namespace ingot::cmd
