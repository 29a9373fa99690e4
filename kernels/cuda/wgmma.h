// Hopper's asynchronous matrix instruction, for any multiple of 16 columns up to 256.
//
// The four warps of a warp group multiply 64 rows by a depth of 16. Each warp holds 16 rows of the sums, laid
// out as for multiply_add. Operands in shared memory are slabs: rows of 128 bytes with the 128-byte swizzle.
#pragma once

#include "kernels/cuda/ptx.h"

namespace ingot::cuda::wgmma {

// Describes an operand by its address in shared memory. `slab_bytes`, the distance to the next 64 columns,
// matters only to a right operand whose rows lie along the depth.
struct Descriptor {
  u32 low;

  INGOT_INLINE static Descriptor of(const void* slab, u32 slab_bytes = 16) {
    return {slab_bytes / 16 << 16 | shared_address(slab) / 16 % 0x4000};
  }
  INGOT_INLINE Descriptor operator+(u32 bytes) const { return {low + bytes / 16}; }
  INGOT_INLINE u64 bits() const {
    constexpr u64 swizzle_128 = u64{1} << 62;
    constexpr u64 eight_rows = u64{1024 / 16} << 32;
    return swizzle_128 | eight_rows | low;
  }
};

// Comes between other uses of registers and the products that use them.
INGOT_INLINE void fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INGOT_INLINE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int groups_left>
INGOT_INLINE void wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(groups_left) : "memory");
}

// The compiler moves no use of these registers across this.
template <class T, int groups>
INGOT_INLINE void pin(T (&values)[groups][4]) {
#pragma unroll
  for (int group = 0; group < groups; ++group) {
    T(&v)[4] = values[group];
    if constexpr (is_same<T, f32>) {
      asm volatile("" : "+f"(v[0]), "+f"(v[1]), "+f"(v[2]), "+f"(v[3])::"memory");
    } else {
      asm volatile("" : "+r"(v[0]), "+r"(v[1]), "+r"(v[2]), "+r"(v[3])::"memory");
    }
  }
}

// Inline assembly has no arrays, so each width spells out its registers.
// clang-format off
#define INGOT_FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define INGOT_NAMES_1 "%0, %1, %2, %3, %4, %5, %6, %7"
#define INGOT_NAMES_2 INGOT_NAMES_1 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define INGOT_NAMES_3 INGOT_NAMES_2 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define INGOT_NAMES_4 INGOT_NAMES_3 ", %24, %25, %26, %27, %28, %29, %30, %31"
#define INGOT_NAMES_5 INGOT_NAMES_4 ", %32, %33, %34, %35, %36, %37, %38, %39"
#define INGOT_NAMES_6 INGOT_NAMES_5 ", %40, %41, %42, %43, %44, %45, %46, %47"
#define INGOT_NAMES_7 INGOT_NAMES_6 ", %48, %49, %50, %51, %52, %53, %54, %55"
#define INGOT_NAMES_8 INGOT_NAMES_7 ", %56, %57, %58, %59, %60, %61, %62, %63"
#define INGOT_NAMES_9 INGOT_NAMES_8 ", %64, %65, %66, %67, %68, %69, %70, %71"
#define INGOT_NAMES_10 INGOT_NAMES_9 ", %72, %73, %74, %75, %76, %77, %78, %79"
#define INGOT_NAMES_11 INGOT_NAMES_10 ", %80, %81, %82, %83, %84, %85, %86, %87"
#define INGOT_NAMES_12 INGOT_NAMES_11 ", %88, %89, %90, %91, %92, %93, %94, %95"
#define INGOT_NAMES_13 INGOT_NAMES_12 ", %96, %97, %98, %99, %100, %101, %102, %103"
#define INGOT_NAMES_14 INGOT_NAMES_13 ", %104, %105, %106, %107, %108, %109, %110, %111"
#define INGOT_NAMES_15 INGOT_NAMES_14 ", %112, %113, %114, %115, %116, %117, %118, %119"
#define INGOT_NAMES_16 INGOT_NAMES_15 ", %120, %121, %122, %123, %124, %125, %126, %127"
#define INGOT_SUMS_1 INGOT_FOUR(0), INGOT_FOUR(1)
#define INGOT_SUMS_2 INGOT_SUMS_1, INGOT_FOUR(2), INGOT_FOUR(3)
#define INGOT_SUMS_3 INGOT_SUMS_2, INGOT_FOUR(4), INGOT_FOUR(5)
#define INGOT_SUMS_4 INGOT_SUMS_3, INGOT_FOUR(6), INGOT_FOUR(7)
#define INGOT_SUMS_5 INGOT_SUMS_4, INGOT_FOUR(8), INGOT_FOUR(9)
#define INGOT_SUMS_6 INGOT_SUMS_5, INGOT_FOUR(10), INGOT_FOUR(11)
#define INGOT_SUMS_7 INGOT_SUMS_6, INGOT_FOUR(12), INGOT_FOUR(13)
#define INGOT_SUMS_8 INGOT_SUMS_7, INGOT_FOUR(14), INGOT_FOUR(15)
#define INGOT_SUMS_9 INGOT_SUMS_8, INGOT_FOUR(16), INGOT_FOUR(17)
#define INGOT_SUMS_10 INGOT_SUMS_9, INGOT_FOUR(18), INGOT_FOUR(19)
#define INGOT_SUMS_11 INGOT_SUMS_10, INGOT_FOUR(20), INGOT_FOUR(21)
#define INGOT_SUMS_12 INGOT_SUMS_11, INGOT_FOUR(22), INGOT_FOUR(23)
#define INGOT_SUMS_13 INGOT_SUMS_12, INGOT_FOUR(24), INGOT_FOUR(25)
#define INGOT_SUMS_14 INGOT_SUMS_13, INGOT_FOUR(26), INGOT_FOUR(27)
#define INGOT_SUMS_15 INGOT_SUMS_14, INGOT_FOUR(28), INGOT_FOUR(29)
#define INGOT_SUMS_16 INGOT_SUMS_15, INGOT_FOUR(30), INGOT_FOUR(31)
// Sixteens of columns, columns, and the numbers of the six operands that follow the sums.
#define INGOT_WIDTHS(f) \
  f(1, 16, 8, 9, 10, 11, 12, 13) f(2, 32, 16, 17, 18, 19, 20, 21) \
  f(3, 48, 24, 25, 26, 27, 28, 29) f(4, 64, 32, 33, 34, 35, 36, 37) \
  f(5, 80, 40, 41, 42, 43, 44, 45) f(6, 96, 48, 49, 50, 51, 52, 53) \
  f(7, 112, 56, 57, 58, 59, 60, 61) f(8, 128, 64, 65, 66, 67, 68, 69) \
  f(9, 144, 72, 73, 74, 75, 76, 77) f(10, 160, 80, 81, 82, 83, 84, 85) \
  f(11, 176, 88, 89, 90, 91, 92, 93) f(12, 192, 96, 97, 98, 99, 100, 101) \
  f(13, 208, 104, 105, 106, 107, 108, 109) f(14, 224, 112, 113, 114, 115, 116, 117) \
  f(15, 240, 120, 121, 122, 123, 124, 125) f(16, 256, 128, 129, 130, 131, 132, 133)
#define INGOT_OPCODE(columns, type) "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." type "." type
#define INGOT_FROM_SHARED_AS(type, n, columns, a, b, c)                                              \
  asm volatile(INGOT_OPCODE(columns, type) " {" INGOT_NAMES_##n "}, %" #a ", %" #b ", %" #c ", 1, 1, 0, 0;" \
               : INGOT_SUMS_##n : "l"(left.bits()), "l"(right.bits()), "n"(adds ? 1 : 0))
#define INGOT_FROM_SHARED(n, columns, a, b, c, d, e, f)                                              \
  if constexpr (groups == 2 * n && is_same<Half, f16>) INGOT_FROM_SHARED_AS("f16", n, columns, a, b, c); \
  if constexpr (groups == 2 * n && is_same<Half, bf16>) INGOT_FROM_SHARED_AS("bf16", n, columns, a, b, c);
#define INGOT_FROM_REGISTERS_AS(type, n, columns, a, b, c, d, e, f)                                  \
  asm volatile(INGOT_OPCODE(columns, type) " {" INGOT_NAMES_##n "}, "                                \
               "{%" #a ", %" #b ", %" #c ", %" #d "}, %" #e ", 1, 1, 1, %" #f ";"                   \
               : INGOT_SUMS_##n : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right.bits()), \
                 "n"(lies_by_depth ? 1 : 0))
#define INGOT_FROM_REGISTERS(n, ...)                                                                 \
  if constexpr (groups == 2 * n && is_same<Half, f16>) INGOT_FROM_REGISTERS_AS("f16", n, __VA_ARGS__); \
  if constexpr (groups == 2 * n && is_same<Half, bf16>) INGOT_FROM_REGISTERS_AS("bf16", n, __VA_ARGS__);
// clang-format on

// Starts sums[64 x 8 * groups] = left[64 x 16] x right[8 * groups x 16], or += with `adds`.
template <class Half, bool adds, int groups>
INGOT_INLINE void multiply(f32 (&sums)[groups][4], Descriptor left, Descriptor right) {
  static_assert(groups % 2 == 0 && groups <= 32);
  INGOT_WIDTHS(INGOT_FROM_SHARED)
}

// Starts sums[64 x 8 * groups] += left[64 x 16] x right[16 x 8 * groups], with `left` as for multiply_add.
// Unless the rows of `right` lie by depth, it is as in `multiply`.
template <class Half, bool lies_by_depth = true, int groups>
INGOT_INLINE void multiply_held(f32 (&sums)[groups][4], const u32 (&left)[4], Descriptor right) {
  static_assert(groups % 2 == 0 && groups <= 32);
  INGOT_WIDTHS(INGOT_FROM_REGISTERS)
}

#undef INGOT_FOUR

}  // namespace ingot::cuda::wgmma
