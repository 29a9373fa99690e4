// Shapes of convolutions that one kernel takes, and that others therefore leave to it.
#pragma once

#include "compiler/ops/composites/convolution.h"

namespace ingot::codegen::cpu {

// Several groups fill one vector, with as many filters as channels.
inline bool has_groups_within_vectors(const ConvolutionProblem& problem) {
  const int64_t width = problem.weight.size(1).as_int().value_or(0);
  return problem.groups > 1 && problem.weight.size(0).is(problem.groups * width) &&
         (width == 1 || width == 2 || width == 4 || width == 8);
}

}  // namespace ingot::codegen::cpu
