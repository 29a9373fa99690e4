#include "runtime/machine.h"

#include <cpuid.h>

#include <ctime>

namespace ingot::rt {
namespace {

struct Registers {
  u32 a, b, c, d;
};

Registers cpuid(u32 leaf) {
  Registers registers{};
  __get_cpuid_count(leaf, 0, &registers.a, &registers.b, &registers.c, &registers.d);
  return registers;
}

bool has_all(u32 bits, u32 wanted) { return (bits & wanted) == wanted; }

// The register files that the kernel saves on a context switch.
u32 saved_registers() {
  u32 low = 0;
  u32 high = 0;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

}  // namespace

Features processor_features() {
  constexpr u32 avx_registers = 0x06;
  constexpr u32 avx512_registers = 0xe6;
  const u32 basic = cpuid(1).c;
  const u32 extended = cpuid(7).b;
  if (!has_all(basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_POPCNT | bit_SSE4_2) ||
      !has_all(extended, bit_AVX2 | bit_BMI | bit_BMI2) || !has_all(cpuid(0x80000001).c, bit_LZCNT) ||
      !has_all(saved_registers(), avx_registers)) {
    return 0;
  }
  const u32 avx512 = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
  const bool has_avx512 = has_all(extended, avx512) && has_all(saved_registers(), avx512_registers);
  return feature::avx2 | (has_avx512 ? feature::avx512 : 0);
}

Features features_up_to_level(int level) { return level < 3 ? 0 : level == 3 ? feature::avx2 : ~Features{0}; }

i64 monotonic_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace ingot::rt
