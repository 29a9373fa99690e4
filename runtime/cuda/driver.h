// The CUDA driver, opened when a model is created so that loading a library touches no GPU.
#pragma once

#include <cuda.h>

#include "runtime/report.h"

// All are in CUDA 12.4, whichever headers name them.
// clang-format off
#define INGOT_DRIVER_FUNCTIONS(f)                                                                          \
  f(cuInit) f(cuGetErrorString) f(cuDriverGetVersion) f(cuDeviceGet) f(cuDeviceGetAttribute)               \
  f(cuDevicePrimaryCtxRetain) f(cuDevicePrimaryCtxRelease) f(cuCtxGetCurrent) f(cuCtxPushCurrent)          \
  f(cuCtxPopCurrent) f(cuThreadExchangeStreamCaptureMode)                                                  \
  f(cuModuleLoadData) f(cuModuleUnload) f(cuModuleGetFunction) f(cuFuncGetAttribute) f(cuFuncSetAttribute) \
  f(cuOccupancyMaxActiveBlocksPerMultiprocessor) f(cuLaunchKernelEx)                                       \
  f(cuMemAlloc) f(cuMemFree) f(cuMemAllocHost) f(cuMemFreeHost) f(cuMemcpyAsync) f(cuMemsetD8Async)        \
  f(cuMemAllocAsync) f(cuMemFreeAsync) f(cuPointerGetAttribute) f(cuTensorMapEncodeTiled)                  \
  f(cuMemGetAllocationGranularity) f(cuMemAddressReserve) f(cuMemAddressFree) f(cuMemCreate)               \
  f(cuMemRelease) f(cuMemRetainAllocationHandle) f(cuMemMap) f(cuMemUnmap) f(cuMemSetAccess)               \
  f(cuStreamCreate) f(cuStreamDestroy) f(cuStreamGetId) f(cuStreamSynchronize) f(cuStreamQuery)            \
  f(cuStreamWaitEvent) f(cuStreamIsCapturing) f(cuStreamGetCaptureInfo_v3)                                 \
  f(cuEventCreate) f(cuEventDestroy) f(cuEventRecordWithFlags) f(cuEventSynchronize) f(cuEventQuery)       \
  f(cuGraphCreate) f(cuGraphDestroy) f(cuGraphAddKernelNode) f(cuGraphKernelNodeSetAttribute)              \
  f(cuGraphAddDependencies_v2) f(cuGraphInstantiateWithFlags) f(cuGraphLaunch) f(cuGraphExecDestroy)       \
  f(cuGraphExecKernelNodeSetParams) f(cuUserObjectCreate) f(cuGraphRetainUserObject)                       \
  f(cuDeviceGetDevResource) f(cuDevResourceGenerateDesc) f(cuGreenCtxCreate) f(cuGreenCtxDestroy)          \
  f(cuCtxFromGreenCtx) f(cuStreamBeginCaptureToGraph) f(cuStreamEndCapture) f(cuGraphGetNodes)             \
  f(cuGraphNodeGetType) f(cuGraphKernelNodeGetParams) f(cuGraphKernelNodeSetParams)                        \
  f(cuGraphMemsetNodeGetParams) f(cuGraphNodeSetParams)
// clang-format on

// NVIDIA's headers rename many functions by macro, to the symbols of their current versions.
#define INGOT_SYMBOL_NAME(function) #function
#define INGOT_DECLARE_FUNCTION(function) \
  decltype(&::function) function;  // NOLINT(bugprone-macro-parentheses)
#define INGOT_BIND_FUNCTION(function) library.bind(function, INGOT_SYMBOL_NAME(function));

namespace ingot::cuda {

// One of NVIDIA's libraries. It is never closed, because they keep threads and exit handlers.
class SharedLibrary {
 public:
  SharedLibrary(const char* name, void* handle) : name_(name), handle_(handle) {}

  template <class Function>
  void bind(Function& function, const char* symbol) {
    function = reinterpret_cast<Function>(find(symbol));
  }

  // Whether it opened and had every symbol. `remedy` ends the message.
  bool is_complete(rt::Report& report, const char* remedy) const;

 private:
  void* find(const char* symbol);

  const char* name_;
  void* handle_;
  const char* missing_ = nullptr;
};

struct Driver {
  INGOT_DRIVER_FUNCTIONS(INGOT_DECLARE_FUNCTION)

  bool open(rt::Report& report);

  // Reports anything but success, as a failure to do `what`.
  bool check(CUresult result, const char* what, rt::Report& report) const {
    return result == CUDA_SUCCESS || fail(result, what, report);
  }
  __attribute__((cold)) bool fail(CUresult result, const char* what, rt::Report& report) const;
};

inline CUdeviceptr address_of(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }
// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline char* pointer_to(CUdeviceptr address) { return reinterpret_cast<char*>(address); }

}  // namespace ingot::cuda
