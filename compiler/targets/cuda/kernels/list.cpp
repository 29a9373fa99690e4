#include "compiler/targets/cuda/kernels/list.h"

#include <array>

namespace ingot::codegen::cuda {

// For each operation, fastest first.
// clang-format off
#define INGOT_KERNELS(each) \
  each(integer_gemm) \
  each(float8_gemm) \
  each(narrow_gemv) \
  each(narrow_gemm) \
  each(shallow_product) \
  each(gemv) \
  each(gemm) \
  each(grouped_gemm) \
  each(convolution_by_taps) \
  each(direct_convolution) \
  each(taps_as_channels) \
  each(narrow_convolution) \
  each(implicit_gemm_convolution) \
  each(unfolded_convolution) \
  each(flash_attention) \
  each(persistent_recurrence) \
  each(fourier_kernel) \
  each(matrix_kernel) \
  each(suppression_kernel) \
  each(row_scan) \
  each(column_scan) \
  each(compaction) \
  each(radix_sort) \
  each(host_function)
// clang-format on

INGOT_KERNELS(INGOT_DECLARE_KERNEL)

Implementations all_implementations() {
  static const std::array list{INGOT_KERNELS(INGOT_LIST_KERNEL)};
  return list;
}

}  // namespace ingot::codegen::cuda
