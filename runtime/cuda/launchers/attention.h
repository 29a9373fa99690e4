// Launches the attention kernels, as the sizes of the running call suit. It includes no system header.
#pragma once

#include "kernels/cuda/attention/problem.h"
#include "runtime/cuda/launch.h"

namespace ingot::cuda::attention {

// Places in Module::kernels. One that no call can need is left out.
struct Kernels {
  Form form;
  int tiled;
  int merge = -1;
  int single = -1;
  int hopper = -1;       // With two warp groups of consumers,
  int tall_hopper = -1;  // and with three.
};

bool attend(rt::Call* call, const Kernels& kernels, Problem problem);

}  // namespace ingot::cuda::attention
