// What some processors have and others lack. The compiler builds code for a set of these, and the runtime
// picks the first code whose set the processor has.
#pragma once

namespace ingot {

using Features = unsigned int;

namespace feature {

constexpr Features avx2 = 1 << 0;            // With the rest of x86-64-v3, such as FMA and F16C.
constexpr Features avx512 = 1 << 1;          // The subsets in x86-64-v4: F, BW, CD, DQ and VL.
constexpr Features warp_group_mma = 1 << 2;  // wgmma and the other instructions of sm_90a.

// The library's kernels look for these while they run.
constexpr Features avx_vnni = 1 << 3;
constexpr Features avx512_vnni = 1 << 4;
constexpr Features avx512_bf16 = 1 << 5;
constexpr Features amx = 1 << 6;  // For int8 and bfloat16. See rt::may_use_amx.

constexpr Features neon = 1 << 7;  // Armv8.0. The rest of Arm's are looked for while kernels run.
constexpr Features dot_product = 1 << 8;
constexpr Features i8mm = 1 << 9;
constexpr Features arm_bf16 = 1 << 10;

constexpr Features tf32 = 1 << 11;  // Every GPU has it, but only --tf32 lets kernels use it.

}  // namespace feature

constexpr bool includes(Features present, Features needed) { return (present & needed) == needed; }

}  // namespace ingot
