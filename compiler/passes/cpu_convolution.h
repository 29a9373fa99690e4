// Chooses among the CPU's convolution kernels.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// A tensor equal to the Convolution `result`. Only constant weights are worth more than packing.
Tensor lower_convolution_for_cpu(Tensor result, bool has_constant_weights);

}  // namespace ingot
