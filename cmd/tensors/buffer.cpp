#include "cmd/tensors/buffer.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <cstring>

#include "runtime/include/ingot.hpp"

namespace ingot::cmd {
namespace {

// The driver is loaded on first use, so that ingot builds and runs without CUDA.
template <class... Arguments>
auto driver_function(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = driver == nullptr ? nullptr : dlsym(driver, name);
  if (function == nullptr) throw host::Error(INGOT_UNSUITABLE_HARDWARE, "the CUDA driver is missing");
  return reinterpret_cast<int (*)(Arguments...)>(function);
}

void check(int result, const char* name) {
  if (result != 0)
    throw host::Error(INGOT_DEVICE_ERROR, fmt::format("{} failed with CUDA error {}", name, result));
}

template <class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  check(driver_function<Arguments...>(name)(arguments...), name);
}

// The model has initialised the driver, and works in the same context.
void enter_primary_context() {
  static void* const context = [] {
    int device = 0;
    void* primary = nullptr;
    call_driver("cuDeviceGet", &device, 0);
    call_driver("cuDevicePrimaryCtxRetain", &primary, device);
    return primary;
  }();
  call_driver("cuCtxSetCurrent", context);
}

}  // namespace

Buffer::Buffer(size_t bytes, bool is_on_gpu) : capacity_(bytes), is_on_gpu_(is_on_gpu) {
  void* data = nullptr;
  if (is_on_gpu) {
    enter_primary_context();
    call_driver("cuMemAlloc_v2", &data, bytes + 1);
    data_.reset(data, driver_function<void*>("cuMemFree_v2"));
    return;
  }
  if (posix_memalign(&data, 64, bytes + 1) != 0) throw std::bad_alloc();
  data_.reset(data, free);
}

void Buffer::copy(void* to, const void* from, size_t bytes) const {
  if (bytes == 0) return;
  if (is_on_gpu_) {
    call_driver("cuMemcpy", to, from, bytes);
  } else {
    std::memcpy(to, from, bytes);
  }
}

void Buffer::write(std::string_view content) const { copy(data(), content.data(), content.size()); }

std::string Buffer::read(size_t bytes) const {
  std::string content(bytes, '\0');
  copy(content.data(), data(), bytes);
  return content;
}

void wait_for_gpu() {
  static const auto synchronize = (enter_primary_context(), driver_function<>("cuCtxSynchronize"));
  check(synchronize(), "cuCtxSynchronize");
}

}  // namespace ingot::cmd
