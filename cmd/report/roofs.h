// The most that this machine can compute and move.
#pragma once

#include <string>
#include <vector>

namespace ingot::cmd {

struct Roof {
  std::string name;
  double billions_per_second;
};

struct Roofs {
  std::vector<Roof> flops, bytes;
  std::string method;
};

// Takes about half a second. `level` is the CPU level that the model runs at.
Roofs measure_cpu_roofs(const std::string& level, int threads);

Roofs nominal_gpu_roofs();

}  // namespace ingot::cmd
