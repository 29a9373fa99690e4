// Hopper's matrix instructions, which four warps issue together and which read shared memory themselves.
#pragma once

#include "kernels/cuda/ptx.h"

namespace ingot::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool has_warp_groups = true;
#else
constexpr bool has_warp_groups = false;
#endif

// Each thread calls this between its writes to shared memory and the barrier before the products.
INGOT_INLINE void show_to_warp_groups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Rows of 128 bytes with permuted pieces, in groups of eight that are 1024 bytes apart.
INGOT_INLINE u64 describe_slab(const void* slab) {
  constexpr u64 layout = u64{1} << 62 | u64{1024 / 16} << 32 | u64{1} << 16;
  return layout | shared_address(slab) / 16 % 0x4000;
}

// clang-format off
#define INGOT_FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define INGOT_SIXTEEN(i) INGOT_FOUR(i), INGOT_FOUR(i + 1), INGOT_FOUR(i + 2), INGOT_FOUR(i + 3)
#define INGOT_FIRST_SIXTEEN "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define INGOT_NEXT_SIXTEEN "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define INGOT_GROUP_PRODUCT(type)                                                                      \
  if constexpr (columns == 32) {                                                                       \
    asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32." type "." type                           \
                 " {" INGOT_FIRST_SIXTEEN "}, %16, %17, 1, 1, 1, 0, 0;"                                \
                 : INGOT_SIXTEEN(0) : "l"(left), "l"(right));                                          \
  } else {                                                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                           \
                 " {" INGOT_FIRST_SIXTEEN ", " INGOT_NEXT_SIXTEEN "}, %32, %33, 1, 1, 1, 0, 0;"        \
                 : INGOT_SIXTEEN(0), INGOT_SIXTEEN(4) : "l"(left), "l"(right));                        \
  }
// clang-format on

template <class Half, int columns>
INGOT_INLINE void start_group_product(f32 (*sums)[4], u64 left, u64 right) {
  if constexpr (is_same<Half, f16>) {
    INGOT_GROUP_PRODUCT("f16")
  } else {
    INGOT_GROUP_PRODUCT("bf16")
  }
}

// Starts sums[64 x 8 * groups] += left[64 x 64] x right[8 * groups x 64]. Each warp holds 16 of the rows,
// laid out as for multiply_add.
template <class Half, int groups>
INGOT_INLINE void start_group_products(f32 (&sums)[groups][4], const Half* left, const Half* right) {
  constexpr int at_once = groups < 8 ? groups : 8;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int piece = 0; piece < 8; piece += 2) {
#pragma unroll
    for (int group = 0; group < groups; group += at_once) {
      start_group_product<Half, 8 * at_once>(sums + group, describe_slab(left) + piece,
                                             describe_slab(right) + 64 * group + piece);
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int groups>
INGOT_INLINE void await_group_products(f32 (&sums)[groups][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
  for (int group = 0; group < groups; ++group) asm volatile("" : INGOT_FOUR(group)::"memory");
}

#undef INGOT_FOUR
#undef INGOT_SIXTEEN
#undef INGOT_FIRST_SIXTEEN
#undef INGOT_NEXT_SIXTEEN
#undef INGOT_GROUP_PRODUCT

}  // namespace ingot::cuda
