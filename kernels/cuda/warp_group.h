// Hopper's matrix instructions, which four warps issue together and which read shared memory themselves.
#pragma once

#include "kernels/cuda/ptx.h"

namespace ingot::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool has_warp_groups = true;
#else
constexpr bool has_warp_groups = false;
#endif

// An operand's tile in shared memory, as slabs of 128 bytes along the depth. The 16-byte vectors of each row
// are permuted so that eight rows spread over all banks, which is also the layout that warp groups read.
template <class T, int count, int depth>
struct OperandTile {
  static constexpr int slab = 128 / sizeof(T);
  T slabs[(depth + slab - 1) / slab][count][slab];
  INGOT_INLINE T* at(u32 row, u32 k) { return &slabs[k / slab][row][(k ^ row * (slab / 8)) % slab]; }
};

// Each thread calls this between its writes to shared memory and the barrier before the products.
INGOT_INLINE void show_to_warp_groups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Rows of 128 bytes with permuted vectors, in groups of eight that are 1024 bytes apart.
INGOT_INLINE u64 describe_slab(const void* slab) {
  constexpr u64 layout = u64{1} << 62 | u64{1024 / 16} << 32 | u64{1} << 16;
  return layout | shared_address(slab) / 16 % 0x4000;
}

// clang-format off
#define INGOT_FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define INGOT_SIXTEEN(i) INGOT_FOUR(i), INGOT_FOUR(i + 1), INGOT_FOUR(i + 2), INGOT_FOUR(i + 3)
#define INGOT_FIRST_SIXTEEN "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define INGOT_NEXT_SIXTEEN "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define INGOT_GROUP_PRODUCT(depth, type, transposes)                                                   \
  if constexpr (columns == 32) {                                                                       \
    asm volatile("wgmma.mma_async.sync.aligned.m64n32" depth ".f32." type "." type                     \
                 " {" INGOT_FIRST_SIXTEEN "}, %16, %17, 1, 1, 1" transposes ";"                        \
                 : INGOT_SIXTEEN(0) : "l"(left), "l"(right));                                          \
  } else {                                                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n64" depth ".f32." type "." type                     \
                 " {" INGOT_FIRST_SIXTEEN ", " INGOT_NEXT_SIXTEEN "}, %32, %33, 1, 1, 1" transposes ";" \
                 : INGOT_SIXTEEN(0), INGOT_SIXTEEN(4) : "l"(left), "l"(right));                        \
  }
#define INGOT_HELD_PRODUCT(type)                                                                       \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." type "." type                             \
               " {" INGOT_FIRST_SIXTEEN ", " INGOT_NEXT_SIXTEEN "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;" \
               : INGOT_SIXTEEN(0), INGOT_SIXTEEN(4)                                                    \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right));
// clang-format on

// The compiler moves no use of the sums across this.
template <int groups>
INGOT_INLINE void settle(f32 (&sums)[groups][4]) {
#pragma unroll
  for (int group = 0; group < groups; ++group) asm volatile("" : INGOT_FOUR(group)::"memory");
}

template <class T, int columns>
INGOT_INLINE void start_group_product(f32 (*sums)[4], u64 left, u64 right) {
  if constexpr (is_same<T, f32>) {
    INGOT_GROUP_PRODUCT("k8", "tf32", "")
  } else if constexpr (is_same<T, f16>) {
    INGOT_GROUP_PRODUCT("k16", "f16", ", 0, 0")
  } else {
    INGOT_GROUP_PRODUCT("k16", "bf16", ", 0, 0")
  }
}

// Starts sums[64 x 8 * groups] += left[64 x depth] x right[8 * groups x depth], for up to one slab. Each
// warp holds 16 of the rows, laid out as for multiply_add.
template <class T, int groups>
INGOT_INLINE void start_group_products(f32 (&sums)[groups][4], const T* left, const T* right,
                                       int depth = 128 / sizeof(T)) {
  constexpr int at_once = groups < 8 ? groups : 8;
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int vector = 0; vector < depth * sizeof(T) / 16; vector += 2) {
#pragma unroll
    for (int group = 0; group < groups; group += at_once) {
      start_group_product<T, 8 * at_once>(sums + group, describe_slab(left) + vector,
                                          describe_slab(right) + 64 * group + vector);
    }
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <class Half>
INGOT_INLINE void start_held_product(f32 (*sums)[4], const u32 (&left)[4], u64 right) {
  if constexpr (is_same<Half, f16>) {
    INGOT_HELD_PRODUCT("f16")
  } else {
    INGOT_HELD_PRODUCT("bf16")
  }
}

// Likewise sums[64 x 8 * groups] += left[64 x 64] x right[64 x 8 * groups], with `left` held in registers as
// four operands of multiply_add. `right` is whole slabs of 64 rows.
template <class Half, int groups>
INGOT_INLINE void start_held_products(f32 (&sums)[groups][4], u32 (&left)[4][4], const Half* right) {
#pragma unroll
  for (auto& part : left) asm volatile("" : "+r"(part[0]), "+r"(part[1]), "+r"(part[2]), "+r"(part[3]));
  settle(sums);
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
  for (int step = 0; step < 4; ++step) {
#pragma unroll
    for (int group = 0; group < groups; group += 8)
      start_held_product<Half>(sums + group, left[step], describe_slab(right) + 64 * group + 128 * step);
  }
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int groups>
INGOT_INLINE void await_group_products(f32 (&sums)[groups][4]) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  settle(sums);
}

#undef INGOT_FOUR
#undef INGOT_SIXTEEN
#undef INGOT_FIRST_SIXTEEN
#undef INGOT_NEXT_SIXTEEN
#undef INGOT_GROUP_PRODUCT
#undef INGOT_HELD_PRODUCT

}  // namespace ingot::cuda
