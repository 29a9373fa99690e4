// Host memory that starts as zeros, takes up a page only once that is written, and shares pages with its
// copies.
#pragma once

#include <pthread.h>

#include "kernels/types.h"

namespace ingot::rt {

struct Snapshot;

// It starts as zeroed bytes. Clearing and copying take time for the pages that are written, and next to none
// for the others.
class SparseMemory {
 public:
  char* map(i64 bytes);  // Null if there is no room. The address never changes.
  void unmap();
  void clear();
  void copy_from(const SparseMemory& source);  // Other threads may be reading `source`, or copying it.

 private:
  bool lay_over(Snapshot* snapshot) const;

  char* data_;
  i64 bytes_;
  mutable Snapshot* snapshot_;  // What the pages show until they are written, or null for zeros.
  mutable pthread_mutex_t copying_;
};

}  // namespace ingot::rt
