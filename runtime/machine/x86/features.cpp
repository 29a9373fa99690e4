#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/machine/machine.h"
#include "runtime/program.h"

namespace ingot::rt {
namespace {

struct Registers {
  u32 a, b, c, d;
};

Registers cpuid(u32 leaf, u32 subleaf = 0) {
  Registers registers{};
  __get_cpuid_count(leaf, subleaf, &registers.a, &registers.b, &registers.c, &registers.d);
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

Features avx512_extensions() {
  constexpr u32 amx_registers = 3 << 17;
  const Registers extended = cpuid(7);
  const bool has_vnni = has_all(extended.c, bit_AVX512VNNI),
             has_bf16 = has_all(cpuid(7, 1).a, bit_AVX512BF16);
  const bool has_amx = has_vnni && has_bf16 && has_all(extended.d, bit_AMXTILE | bit_AMXINT8 | bit_AMXBF16) &&
                       has_all(saved_registers(), amx_registers);
  return (has_vnni ? feature::avx512_vnni : 0) | (has_bf16 ? feature::avx512_bf16 : 0) |
         (has_amx ? feature::amx : 0);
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
  return feature::avx2 | (has_all(cpuid(7, 1).a, bit_AVXVNNI) ? feature::avx_vnni : 0) |
         (has_avx512 ? feature::avx512 | avx512_extensions() : 0);
}

Features features_up_to_level(int level) {
  return level < 3 ? 0 : level == 3 ? feature::avx2 | feature::avx_vnni : ~Features{0};
}

// Linux refuses if it is old, or if a thread's stack for signals is too small for the registers.
bool may_use_amx(const Call* call) {
  constexpr long request_permission = 0x1023, tile_data = 18;
  enum Answer : u8 { unknown, granted, refused };
  static u8 answer = unknown;
  if (!includes(call->features, feature::amx)) return false;
  if (__atomic_load_n(&answer, __ATOMIC_ACQUIRE) == unknown) {
    const bool is_granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
    __atomic_store_n(&answer, is_granted ? granted : refused, __ATOMIC_RELEASE);
  }
  return __atomic_load_n(&answer, __ATOMIC_ACQUIRE) == granted;
}

}  // namespace ingot::rt
