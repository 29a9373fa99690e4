#include "runtime/cuda/driver.h"

#include <dlfcn.h>

namespace ingot::cuda {

void* SharedLibrary::find(const char* symbol) {
  void* found = handle_ == nullptr ? nullptr : dlsym(handle_, symbol);
  if (found == nullptr) missing_ = symbol;
  return found;
}

bool SharedLibrary::is_complete(rt::Report& report, const char* remedy) const {
  if (handle_ == nullptr) {
    return report.fail(INGOT_UNSUITABLE_HARDWARE, "this library needs %s, which cannot be opened; %s", name_,
                       remedy);
  }
  return missing_ == nullptr ||
         report.fail(INGOT_UNSUITABLE_HARDWARE, "%s is too old, as it lacks %s; %s", name_, missing_, remedy);
}

bool Driver::open(rt::Report& report) {
  SharedLibrary library("libcuda.so.1", dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL));
  INGOT_DRIVER_FUNCTIONS(INGOT_BIND_FUNCTION)
  return library.is_complete(
             report,
             "use an NVIDIA GPU with driver 550 (CUDA 12.4) or later, or compile with --device cpu") &&
         check(cuInit(0), "start the driver", report);
}

bool Driver::fail(CUresult result, const char* what, rt::Report& report) const {
  const char* reason = nullptr;
  cuGetErrorString(result, &reason);
  IngotStatus status = INGOT_DEVICE_ERROR;
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: status = INGOT_OUT_OF_MEMORY; break;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_INVALID_DEVICE:
    case CUDA_ERROR_STUB_LIBRARY:
    case CUDA_ERROR_INVALID_IMAGE:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: status = INGOT_UNSUITABLE_HARDWARE; break;
    default: break;
  }
  return report.fail(status, "CUDA cannot %s: %s (error %d)", what,
                     reason == nullptr ? "unknown reason" : reason, static_cast<int>(result));
}

}  // namespace ingot::cuda
