// The processor's features, and the clock.
#pragma once

#include "kernels/features.h"
#include "kernels/types.h"

namespace ingot::rt {

// Those that both the processor and the kernel support.
Features processor_features();

// Those that IngotModelOptions::max_cpu_level allows.
Features features_up_to_level(int level);

i64 monotonic_ns();

}  // namespace ingot::rt
