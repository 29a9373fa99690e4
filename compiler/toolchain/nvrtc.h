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

// `source` may include "kernels/...". Multiplications and additions are not contracted. An architecture
// that NVRTC does not know is a UserError; source that does not compile is an InternalError. With
// `uses_warp_groups`, sm_90 gets the instructions that only Hopper has.
DeviceCode compile_cuda(const std::string& source, std::span<const int> architectures,
                        bool uses_warp_groups = false);

}  // namespace ingot::toolchain
