#include "compiler/targets/cpu/kernels/list.h"

#include <array>

namespace ingot::codegen::cpu {

// For each operation, fastest first.
#define INGOT_KERNELS(each)                                                                             \
  each(packed_gemm) each(gemm) each(depthwise_convolution) each(gemm_convolution) each(flash_attention) \
      each(row_scan) each(compaction) each(row_sort) each(host_function)

INGOT_KERNELS(INGOT_DECLARE_KERNEL)

Implementations all_implementations() {
  static const std::array list{INGOT_KERNELS(INGOT_LIST_KERNEL)};
  return list;
}

}  // namespace ingot::codegen::cpu
