#include "compiler/toolchain/cpu_level.h"

#include "compiler/support/error.h"

namespace ingot::toolchain {

std::string_view to_string(CpuLevel level) {
  switch (level) {
    case CpuLevel::baseline: return "x86-64";
    case CpuLevel::v3: return "x86-64-v3";
    case CpuLevel::v4: return "x86-64-v4";
  }
  INGOT_UNREACHABLE();
}

std::string_view short_name(CpuLevel level) {
  const std::string_view name = to_string(level);
  return level == CpuLevel::baseline ? "baseline" : name.substr(name.rfind('-') + 1);
}

CpuLevel host_cpu_level() {
  if (__builtin_cpu_supports("x86-64-v4")) return CpuLevel::v4;
  return __builtin_cpu_supports("x86-64-v3") ? CpuLevel::v3 : CpuLevel::baseline;
}

}  // namespace ingot::toolchain
