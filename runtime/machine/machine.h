// The processor's features, and the clock.
#pragma once

#include <ctime>

#include "kernels/features.h"
#include "kernels/types.h"

namespace ingot::rt {

// Those that both the processor and the kernel support.
Features processor_features();

// Those that IngotModelOptions::max_cpu_level allows.
Features features_up_to_level(int level);

inline i64 monotonic_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

// For a loop that waits for another thread.
inline void relax() {
#ifdef __aarch64__
  __asm__ volatile("isb");  // `yield` takes no time on cores with one thread.
#else
  __builtin_ia32_pause();
#endif
}

}  // namespace ingot::rt
