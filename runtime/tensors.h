// Questions about the tensors that a host hands in.
#pragma once

#include "runtime/device.h"

namespace ingot::rt {

inline IngotDataType data_type_of(DType type) {
  return {static_cast<u8>(element_type(type).encoding), static_cast<u8>(bit_width(type)), 1};
}

inline int element_bytes(const IngotTensor& tensor) { return tensor.dtype.bits / 8; }
inline char* address_of(const IngotTensor& tensor) {
  return static_cast<char*>(tensor.data) + tensor.byte_offset;
}
inline bool is_aligned(const void* address, int bytes) {
  return (reinterpret_cast<u64>(address) & (bytes - 1)) == 0;
}

// The bytes of a dense tensor, or -1 if a size is negative or the nonzero sizes overflow.
i64 dense_bytes(const i64* sizes, int rank, int element_bytes);
inline i64 dense_bytes(const IngotTensor& tensor) {
  return dense_bytes(tensor.shape, tensor.ndim, element_bytes(tensor));
}

// Type, rank and sizes. `role` ("input") and `name` start the message.
bool check_tensor(const IngotTensor& tensor, DType type, int rank, const char* role, const char* name,
                  Report& report);
bool check_device(const IngotTensor& tensor, IngotDevice device, const char* role, const char* name,
                  Report& report);
// That a checked tensor has exactly `sizes`, and dense data.
bool check_buffer(const IngotTensor& tensor, const i64* sizes, const char* role, const char* name,
                  Report& report);

// The rest take checked tensors.
bool is_dense(const IngotTensor& tensor);
bool may_overlap_itself(const IngotTensor& tensor);
bool may_overlap(const IngotTensor& first, const IngotTensor& second);

enum class Direction : u8 { to_dense, from_dense };
StridedCopy plan_copy(const IngotTensor& tensor, char* dense, Direction direction);

}  // namespace ingot::rt
