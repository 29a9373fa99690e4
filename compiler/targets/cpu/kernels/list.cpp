#include "compiler/targets/cpu/kernels/list.h"

#include <array>

namespace ingot::codegen::cpu {

// For each operation, fastest first.
// clang-format off
#define INGOT_KERNELS(each) \
  each(integer_gemm) \
  each(short_sides) \
  each(narrow_gemm) \
  each(packed_gemm) \
  each(pair_gemm) \
  each(gemm) \
  each(double_gemm) \
  each(planes_as_rows) \
  each(row_convolution) \
  each(integer_convolution) \
  each(convolution_by_taps) \
  each(tap_table_convolution) \
  each(depthwise_convolution) \
  each(narrow_convolution) \
  each(volume_convolution) \
  each(gemm_convolution) \
  each(double_convolution) \
  each(flash_attention) \
  each(recurrent_kernel) \
  each(fourier_kernel) \
  each(matrix_kernel) \
  each(row_scan) \
  each(compaction) \
  each(row_sort) \
  each(host_function)
// clang-format on

INGOT_KERNELS(INGOT_DECLARE_KERNEL)

Implementations all_implementations() {
  static const std::array list{INGOT_KERNELS(INGOT_LIST_KERNEL)};
  return list;
}

}  // namespace ingot::codegen::cpu
