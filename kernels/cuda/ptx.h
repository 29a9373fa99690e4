// The instructions that CUDA C++ reaches only through its system headers, or not at all.
#pragma once

#include "kernels/types.h"

#define INGOT_INLINE __device__ __forceinline__

namespace ingot::cuda {

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

constexpr int warp_size = 32;

// From sm_90 on, a kernel starts while the one before it runs. Each lets its own successor start at once,
// and waits before it touches anything but weights.
INGOT_INLINE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
INGOT_INLINE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
INGOT_INLINE void begin_kernel() {
  let_next_kernel_start();
  await_previous_kernel();
}

// Within 2 ulp, but results below 2^-126 are zero.
INGOT_INLINE f32 flushing_exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Within 1 ulp, where neither it nor `x` is denormal.
INGOT_INLINE f32 quick_reciprocal(f32 x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INGOT_INLINE f32 min_or_nan(f32 a, f32 b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INGOT_INLINE f32 max_or_nan(f32 a, f32 b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// Rounds two values to a pair of 16-bit floats.
template <class Half>
INGOT_INLINE u32 pack_halves(f32 low, f32 high) {
  u32 pair;
  if constexpr (is_same<Half, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// From sm_89 on. It stops at the largest value.
INGOT_INLINE u16 pack_e4m3(f32 low, f32 high) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
  return pair;
}

template <class Half>
INGOT_INLINE f32 unpack_half(u32 pair, int which) {
  if constexpr (is_same<Half, f16>) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<u16>(pair >> 16 * which)));
    return value;
  } else {
    return __uint_as_float(which == 0 ? pair << 16 : pair & 0xffff0000U);
  }
}

// a * b + c on pairs of 16-bit floats, rounded once.
template <class Half>
INGOT_INLINE u32 fma_halves(u32 a, u32 b, u32 c) {
  if constexpr (is_same<Half, f16>) {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  } else {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  }
  return a;
}

// Adds to a pair of 16-bit floats in memory. bfloat16 needs sm_90.
template <class Half>
INGOT_INLINE void add_halves_atomically(u32* to, u32 pair) {
  if constexpr (is_same<Half, f16>) {
    asm volatile("red.add.noftz.f16x2 [%0], %1;" ::"l"(to), "r"(pair) : "memory");
  } else {
    asm volatile("red.add.noftz.bf16x2 [%0], %1;" ::"l"(to), "r"(pair) : "memory");
  }
}

// a & mask | bits in one instruction, which the compiler does not find for two constants.
INGOT_INLINE u32 mask_and_set(u32 a, u32 mask, u32 bits) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(mask), "r"(bits));
  return a;
}

// For loads: whether the L2 cache gives up their lines before any other.
INGOT_INLINE u64 cache_policy(bool is_first_to_go) {
  u64 first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return is_first_to_go ? first : normal;
}

// Loads 1, 2 or 4 words of weights that are read once. The load stays where it is written.
template <int count>
INGOT_INLINE void load_once(u32* to, const u32* from, u64 policy) {
  const u64 address = __cvta_generic_to_global(from);
  if constexpr (count == 4) {
    asm volatile("ld.global.nc.L1::no_allocate.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(address), "l"(policy));
  } else if constexpr (count == 2) {
    asm volatile("ld.global.nc.v2.u32 {%0, %1}, [%2];" : "=r"(to[0]), "=r"(to[1]) : "l"(address));
  } else if constexpr (count == 1) {
    asm volatile("ld.global.nc.u32 %0, [%1];" : "=r"(to[0]) : "l"(address));
  }
}

// The compiler would split a plain assignment where it loses track of the alignment.
INGOT_INLINE void store_global(void* to, u32 a, u32 b, u32 c, u32 d) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(to)), "r"(a), "r"(b),
               "r"(c), "r"(d)
               : "memory");
}

// Two words at once, past the multiprocessor's own cache. Only each word is atomic.
INGOT_INLINE void store_volatile(u64* to, u64 first, u64 second) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(__cvta_generic_to_global(to)), "l"(first),
               "l"(second)
               : "memory");
}
INGOT_INLINE void load_volatile(const u64* from, u64& first, u64& second) {
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
               : "=l"(first), "=l"(second)
               : "l"(__cvta_generic_to_global(from))
               : "memory");
}

// Those of `lanes` whose `value` agrees with this lane's in `bit` and in the bit above it.
INGOT_INLINE u32 lanes_that_agree(u32 lanes, u32 value, u32 bit) {
  asm volatile(
      "{ .reg .pred p, q; .reg .b32 a, b; and.b32 a, %1, %2; and.b32 b, %1, %3;"
      "setp.ne.u32 p, a, 0; vote.sync.ballot.b32 a, p, 0xffffffff; @!p mad.lo.s32 a, a, -1, -1;"
      "setp.ne.u32 q, b, 0; vote.sync.ballot.b32 b, q, 0xffffffff; @!q mad.lo.s32 b, b, -1, -1;"
      "lop3.b32 %0, %0, a, b, 0x80; }"
      : "+r"(lanes)
      : "r"(value), "r"(bit), "r"(2 * bit));
  return lanes;
}

INGOT_INLINE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

INGOT_INLINE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

// Keeps a pointer or an integer in registers, where the compiler would compute it again for each use.
template <class T>
INGOT_INLINE T pinned(T value) {
  if constexpr (sizeof value == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

template <class T>
INGOT_INLINE T* pinned_global(T* pointer) {
  pointer = pinned(pointer);
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Starts a copy of 16 bytes to shared memory, or of zeros, for which `from` may be anything.
INGOT_INLINE void start_copy(void* to, const void* from, bool is_present) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(is_present ? 16 : 0)
               : "memory");
}
INGOT_INLINE void start_copy(void* to, const void* from, bool is_present, u64 policy) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(shared_address(to)),
               "l"(from), "r"(is_present ? 16 : 0), "l"(policy)
               : "memory");
}
INGOT_INLINE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int groups_left>
INGOT_INLINE void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(groups_left) : "memory");
}

// Four 8 x 8 matrices of 16-bit floats, spread over a warp. Lane i gives the address of row i.
template <bool is_transposed = false>
INGOT_INLINE void load_matrices(u32 (&to)[4], const void* row) {
  if constexpr (is_transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

// sum[16 x 8] += left[16 x 16] x right[16 x 8]. A lane holds columns 2 * (lane % 4) and the next, of row
// lane / 4 in sum[0..1] and of the row 8 below in sum[2..3].
// Float32 has half the depth, and is cut to TF32.
template <class T>
INGOT_INLINE void multiply_add(f32 (&sum)[4], const u32 (&left)[4], const u32* right) {
#define INGOT_MMA(depth, type)                                               \
  asm("mma.sync.aligned.m16n8" depth ".row.col.f32." type "." type           \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))
  if constexpr (is_same<T, f32>) {
    INGOT_MMA("k8", "tf32");
  } else if constexpr (is_same<T, f16>) {
    INGOT_MMA("k16", "f16");
  } else {
    INGOT_MMA("k16", "bf16");
  }
#undef INGOT_MMA
}

// The block's dynamic shared memory.
template <class T>
INGOT_INLINE T* shared_memory() {
  extern __shared__ __align__(1024) char shared_bytes[];
  return reinterpret_cast<T*>(shared_bytes);
}

}  // namespace ingot::cuda
