// How long an idle worker spins before it sleeps.
#pragma once

#include "kernels/types.h"

namespace ingot::rt {

// Spinning bridges a call's serial steps and the gaps between back-to-back calls. It is wasted on a longer
// pause, so each of those halves it, down to what the gaps since the last one needed.
class Patience {
 public:
  static constexpr i64 least_ns = 50'000;
  static constexpr i64 most_ns = 1'000'000;

  i64 ns() const { return ns_; }

  void note_gap(i64 gap_ns) {
    if (gap_ns > most_ns) {
      ns_ = ns_ / 2 > needed_ns_ ? ns_ / 2 : needed_ns_;
      needed_ns_ = least_ns;
      return;
    }
    const i64 ample_ns = 2 * gap_ns < most_ns ? 2 * gap_ns : most_ns;
    if (ample_ns > needed_ns_) needed_ns_ = ample_ns;
    if (ample_ns > ns_) ns_ = ample_ns;
  }

 private:
  i64 ns_ = most_ns;
  i64 needed_ns_ = least_ns;
};

}  // namespace ingot::rt
