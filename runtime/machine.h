// The processor's features, and the clock.
#pragma once

#include "kernels/types.h"

namespace ingot::rt {

// The x86-64 level that the processor and the kernel support: 4, 3, or 0 for any less.
int cpu_level();

// Whether vector additions have pipes of their own, at the rate of the FMA units: AMD's, since Zen 3.
bool has_spare_adders();

i64 monotonic_ns();

}  // namespace ingot::rt
