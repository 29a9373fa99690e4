// The GPU's hand-written kernels. Each has its descriptor in this folder.
#pragma once

#include "compiler/schedule/implementation.h"

namespace ingot::codegen::cuda {

Implementations all_implementations();

}  // namespace ingot::codegen::cuda
