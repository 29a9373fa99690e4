#include "runtime/cuda/tensor_maps.h"

#include "runtime/cuda/session.h"

namespace ingot::cuda {
namespace {

constexpr i64 element_bytes = 2;

}  // namespace

bool runs_warp_groups(rt::Call* call) { return session_of(call).gpu->has_warp_groups; }

bool can_map(const BoxedTensor& tensor) {
  bool is_in_range = true;
  for (const i64 size : tensor.sizes) is_in_range &= size > 0 && size < i64{1} << 31;
  for (const i64 stride : tensor.outer_strides)
    is_in_range &= stride >= 0 && stride < (i64{1} << 40) / element_bytes;
  return is_in_range;
}

bool encode_tensor_map(rt::Call* call, const BoxedTensor& tensor, TensorMap& map) {
  static_assert(sizeof(TensorMap) == sizeof(CUtensorMap));
  constexpr int rank = 4;
  cuuint64_t sizes[rank];
  cuuint64_t strides[rank - 1];
  for (int axis = 0; axis < rank; ++axis) sizes[axis] = tensor.sizes[axis];
  for (int axis = 0; axis < rank - 1; ++axis) strides[axis] = tensor.outer_strides[axis] * element_bytes;
  const cuuint32_t box[] = {128 / element_bytes, static_cast<cuuint32_t>(tensor.box_rows), 1, 1};
  const cuuint32_t steps[] = {1, 1, 1, 1};
  const Session& session = session_of(call);
  CUtensorMap encoded{};  // Cleared, since a graph compares parameters as bytes.
  const CUresult result = session.driver().cuTensorMapEncodeTiled(
      &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, rank, tensor.data, sizes, strides, box, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  __builtin_memcpy(&map, &encoded, sizeof map);
  return session.check(result, "describe a tensor");
}

}  // namespace ingot::cuda
