// The instruction sets that code is compiled for.
#pragma once

#include <cstdint>
#include <string_view>

namespace ingot::toolchain {

// Each level includes those before it. Baseline code runs before the level is known, and has no kernels.
enum class CpuLevel : uint8_t { baseline, v3, v4 };

// As Clang and the command line spell it: "x86-64", "x86-64-v3" or "x86-64-v4".
std::string_view to_string(CpuLevel level);

// As INGOT_LEVEL spells it: "baseline", "v3" or "v4".
std::string_view short_name(CpuLevel level);

// The best level that this machine runs.
CpuLevel host_cpu_level();

}  // namespace ingot::toolchain
