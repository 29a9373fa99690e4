// Small kernels that do not depend on each other run as one, where starting a kernel costs more than its
// work.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot {

// Moves the work of `before` into `step`, if both only store results of at most `most_elements` each.
bool take_small_kernel(const Step& before, Step& step, int64_t most_elements);

}  // namespace ingot
