// Compiles CUDA source with NVRTC, which is loaded on first use and needs no GPU.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "compiler/support/bytes.h"

namespace ingot::toolchain {

struct Cubin {
  int architecture;  // 90 for sm_90.
  Bytes code;
};

struct DeviceCode {
  std::vector<Cubin> cubins;  // In the order asked for.
  std::string ptx;            // For the newest of the architectures, so that later GPUs can run it.
};

// Throws a UserError that says what is missing, unless this machine can compile for CUDA.
void require_cuda();

struct DeviceSource {
  std::string text;               // It may include "kernels/...".
  bool uses_warp_groups = false;  // If so, sm_90 gets the instructions that only Hopper has.
};

// Compiles each source by itself, in parallel. Multiplications and additions are not contracted. An
// architecture that NVRTC does not know is a UserError; source that does not compile is an InternalError.
std::vector<DeviceCode> compile_cuda(std::span<const DeviceSource> sources,
                                     std::span<const int> architectures);

}  // namespace ingot::toolchain
