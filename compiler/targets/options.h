// What a user may say about the target.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace ingot {

struct TargetOptions {
  std::string device = "cpu";
#ifdef __aarch64__
  std::vector<std::string> cpu_levels = {"arm64"};
#else
  std::vector<std::string> cpu_levels = {"x86-64-v3", "x86-64-v4"};  // Oldest first.
#endif
  std::vector<std::string> cuda_architectures = {"sm_80", "sm_90"};
  bool allows_tf32 = false;                   // A GPU may round the operands of float32 products to 10 bits.
  std::map<std::string, int64_t> costs = {};  // In place of the machines' own, by name.
};

}  // namespace ingot
