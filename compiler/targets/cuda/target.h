// NVIDIA's GPUs as a target.
#pragma once

#include "compiler/targets/target.h"

namespace ingot::codegen::cuda {

Machines machines_named(const std::vector<std::string>& names);  // Such as "sm_90".
int architecture_of(const Machine& machine);                     // 90 for sm_90.

std::unique_ptr<Target> make_target(Machines machines, bool allows_tf32);

}  // namespace ingot::codegen::cuda
