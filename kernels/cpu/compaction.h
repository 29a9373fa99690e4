// The positions of a mask's true elements. Threads count their parts of it, and then write them.
#pragma once

#include "kernels/cpu/parallel.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

struct FindTrue {
  const bool* mask;
  i64* positions;
  i64 length, count;
};

// Visits each vector of a part, as its first position and a bit for each lane.
template <class Visit>
INGOT_INLINE void visit_mask(const FindTrue& job, i64 part, i64 parts, Visit visit) {
  const i64 end = start_of_part(part + 1, parts, job.length);
  i64 first = start_of_part(part, parts, job.length);
  for (; first + lanes <= end; first += lanes) visit(first, lane_bits(load(job.mask + first, Full{})));
  const Tail tail{end - first};
  if (first < end) visit(first, lane_bits(both(load(job.mask + first, tail), live(tail))));
}

static inline bool find_true(rt::Call* call, const FindTrue& job) {
  constexpr i64 elements_worth_a_thread = 16384;
  if (job.count == 0) return true;
  const i64 parts = max<i64>(1, min<i64>(call->threads, job.length / elements_worth_a_thread));
  auto* counts = reinterpret_cast<i64*>(rt::scratch(call, parts * static_cast<i64>(sizeof(i64))));
  const auto count_part = [=](i64 part, int /*worker*/) {
    i64 count = 0;
    visit_mask(job, part, parts, [&](i64 /*first*/, u32 bits) { count += __builtin_popcount(bits); });
    counts[part] = count;
  };
  const auto write_part = [=](i64 part, int /*worker*/) {
    i64 place = 0;
    for (i64 earlier = 0; earlier < part; ++earlier) place += counts[earlier];
    visit_mask(job, part, parts, [&](i64 first, u32 bits) {
      for (; bits != 0 && place < job.count; bits &= bits - 1)
        job.positions[place++] = first + __builtin_ctz(bits);
    });
  };
  return counts != nullptr && for_each_item(call, parts - 1, 1, count_part) &&
         for_each_item(call, parts, 1, write_part);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
