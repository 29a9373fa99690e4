// The parts of DLPack 1.x, beyond the tensor itself, through which frameworks exchange tensors.
#pragma once

#include <cstdint>

#include "runtime/include/ingot.h"

namespace ingot::python {

// DLManagedTensorVersioned.
struct ManagedTensor {
  uint32_t major_version;
  uint32_t minor_version;
  void* owner;
  void (*release)(ManagedTensor* self);
  uint64_t flags;
  IngotTensor tensor;
};

// DLPackExchangeAPI. A function that returns nonzero has set a Python exception.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older_api;
  const void* allocate;
  const void* export_object;
  int (*import_object)(ManagedTensor* tensor, void** object);
  int (*view_object)(void* object, IngotTensor* tensor);  // May be null.
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
};

}  // namespace ingot::python
