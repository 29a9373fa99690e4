// A parallel loop over a lambda.
#pragma once

#include "kernels/cpu/vector.h"
#include "runtime/program.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Calls `work(item, worker)` for each item. Up to `grain` of them run on the calling thread, as worker 0.
template <class Work>
static bool for_each_item(rt::Call* call, i64 count, i64 grain, const Work& work) {
  const rt::Task task = [](const void* closure, i64 begin, i64 end, int worker) __attribute__((noinline)) {
    const Work own = *static_cast<const Work*>(closure);  // A copy, which no store can alias.
    for (i64 item = begin; item < end; ++item) own(item, worker);
  };
  if (count > grain) return rt::parallel_for(call, count, grain, task, &work);
  task(&work, 0, count, 0);
  return true;
}

// Part `part` of `parts` of a row starts here, at a whole vector. Part `parts` starts at the row's end.
INGOT_INLINE i64 start_of_part(i64 part, i64 parts, i64 length) {
  return part == parts ? length : length / lanes / parts * lanes * part;
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
