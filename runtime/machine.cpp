#include "runtime/machine.h"

#include <cpuid.h>
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <ctime>

namespace ingot::rt {
namespace {

constexpr i64 unlimited = 1 << 20;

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

// Enough for /proc/self/cgroup in a Kubernetes pod, where each of a dozen controllers has a long path.
struct Text {
  char characters[4096];
};

// Empty if the file cannot be read.
Text read_text(const char* folder, const char* name) {
  Text text{};
  char path[sizeof(Text) + 64];
  snprintf(path, sizeof path, "%s/%s", folder, name);
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return text;
  if (read(file, text.characters, sizeof text.characters - 1) < 0) text.characters[0] = '\0';
  close(file);
  return text;
}

// 0 for "max", "-1" or nothing.
i64 leading_number(const char* text) {
  i64 number = 0;
  for (; text != nullptr && *text >= '0' && *text <= '9'; ++text) number = number * 10 + (*text - '0');
  return number;
}

i64 cpus_paid_for(const char* quota_text, const char* period_text) {
  const i64 quota = leading_number(quota_text);
  const i64 period = leading_number(period_text);
  return quota > 0 && period > 0 ? (quota + period - 1) / period : unlimited;
}

i64 version_1_quota(const char* folder) {
  return cpus_paid_for(read_text(folder, "cpu.cfs_quota_us").characters,
                       read_text(folder, "cpu.cfs_period_us").characters);
}

i64 version_2_quota(const char* folder) {
  const Text text = read_text(folder, "cpu.max");
  const char* space = strchr(text.characters, ' ');
  return cpus_paid_for(text.characters, space == nullptr ? nullptr : space + 1);
}

// The smallest quota from the process's cgroup, which follows `marker` in `groups`, up to `root`.
i64 smallest_quota(const Text& groups, const char* marker, const char* root, i64 (*quota_of)(const char*)) {
  const char* found = strstr(groups.characters, marker);
  if (found == nullptr) return unlimited;
  Text folder{};
  snprintf(folder.characters, sizeof folder.characters, "%s%s", root, found + strlen(marker));
  if (char* end = strchr(folder.characters, '\n')) *end = '\0';
  i64 smallest = unlimited;
  while (strlen(folder.characters) >= strlen(root)) {
    const i64 quota = quota_of(folder.characters);
    if (quota < smallest) smallest = quota;
    *strrchr(folder.characters, '/') = '\0';
  }
  return smallest;
}

i64 cpus_in_affinity_mask() {
  u64 mask[128] = {};
  if (sched_getaffinity(0, sizeof mask, reinterpret_cast<cpu_set_t*>(mask)) != 0) return 1;
  i64 count = 0;
  for (u64 word : mask) {
    for (; word != 0; word &= word - 1) ++count;
  }
  return count;
}

}  // namespace

int cpu_level() {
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
  return has_all(extended, avx512) && has_all(saved_registers(), avx512_registers) ? 4 : 3;
}

bool has_spare_adders() {
  constexpr u32 zen_3_family = 0x19;
  const u32 version = cpuid(1).a;
  return cpuid(0).b == signature_AMD_ebx && (version >> 8 & 0xf) + (version >> 20 & 0xff) >= zen_3_family;
}

int usable_cpus() {
  const Text groups = read_text("/proc/self", "cgroup");
  const i64 limits[] = {cpus_in_affinity_mask(),
                        smallest_quota(groups, "0::", "/sys/fs/cgroup", version_2_quota),
                        smallest_quota(groups, ":cpu,cpuacct:", "/sys/fs/cgroup/cpu", version_1_quota),
                        smallest_quota(groups, ":cpu:", "/sys/fs/cgroup/cpu", version_1_quota)};
  i64 smallest = unlimited;
  for (const i64 limit : limits) smallest = limit < smallest ? limit : smallest;
  return static_cast<int>(smallest);
}

i64 monotonic_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace ingot::rt
