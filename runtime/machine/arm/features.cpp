#include <sys/auxv.h>

#include "runtime/machine/machine.h"

namespace ingot::rt {

Features processor_features() {
  // Linux's bits, which older headers lack.
  constexpr u64 simd = 1 << 1, dot_product = 1 << 20, i8mm = 1 << 13, bf16 = 1 << 14;
  const u64 first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  return (first & simd ? feature::neon : 0) | (first & dot_product ? feature::dot_product : 0) |
         (second & i8mm ? feature::i8mm : 0) | (second & bf16 ? feature::arm_bf16 : 0);
}

// The levels are x86's.
Features features_up_to_level(int /*level*/) { return ~Features{0}; }

}  // namespace ingot::rt
