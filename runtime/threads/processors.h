// Which processors the process may use, and how many it is allowed to keep busy.
#pragma once

#include "kernels/types.h"

namespace ingot::rt {

// An affinity mask, laid out as the kernel's.
struct ProcessorSet {
  static constexpr int capacity = 8192;
  u64 words[capacity / 64];

  void add(int processor);
  int count() const;
};

// The calling thread's mask or, if it is OpenMP that has pinned the thread, all of OpenMP's places.
ProcessorSet usable_processors();

// Moves the calling thread to one of its processors that is not `taken`, if any. Its mask is the same
// afterwards.
void move_away_from(const ProcessorSet& taken);

// How many processors the cgroup quotas pay for. `groups` is the text of /proc/self/cgroup, and `root` is
// where the hierarchies are mounted.
int processors_paid_for(const char* groups, const char* root);

int default_thread_count();

}  // namespace ingot::rt
