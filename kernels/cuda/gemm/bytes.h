// Products of bytes. Two steps of the depth make one element, so kernels move them as they do 16-bit floats.
#pragma once

#include "kernels/cuda/gemm/dequantise.h"

namespace ingot::cuda {

struct Int8Pair {
  u16 bits;
};
struct Float8Pair {  // e4m3
  u16 bits;
};

template <class T>
struct SumOf {
  using Type = f32;
};
template <>
struct SumOf<Int8Pair> {
  using Type = i32;
};

// Two of a word's four e4m3 values, as float16.
INGOT_INLINE u32 as_halves(u32 word, int which) {
#if __CUDA_ARCH__ >= 890
  u32 halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<u16>(word >> 16 * which)));
  return halves;
#else
  return widened_float8<f16, 3>(word >> 8 * which);
#endif
}

// As multiply_add. Float8 goes through float16, whose sums keep all of float32's bits.
template <class T>
INGOT_INLINE void multiply_elements(typename SumOf<T>::Type (&sum)[4], const u32 (&left)[4],
                                    const u32* right) {
  if constexpr (is_same<T, Int8Pair>) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
  } else if constexpr (is_same<T, Float8Pair>) {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      const u32 wide_left[4] = {as_halves(left[0], which), as_halves(left[1], which),
                                as_halves(left[2], which), as_halves(left[3], which)};
      const u32 wide_right[2] = {as_halves(right[0], which), as_halves(right[1], which)};
      multiply_add<f16>(sum, wide_left, wide_right);
    }
  } else {
    multiply_add<T>(sum, left, right);
  }
}

}  // namespace ingot::cuda
