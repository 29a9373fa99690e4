// Chooses how reductions spread over the GPU, from the sizes of the running call.
#include "runtime/cuda/launch.h"
#include "runtime/cuda/launchers/sizes.h"

namespace ingot::cuda {
namespace {

constexpr i64 threads_per_multiprocessor = 1024;  // Enough to hide the latency of memory.

// Several steps for each thread amortise the exchange, but only once the GPU is full.
i64 width_along(i64 items, i64 length, i64 full, Reading reading) {
  constexpr i64 steps_when_full = 4;
  // Narrow teams wait less for each other, but wide ones finish a row while it is still in the cache.
  const i64 widest =
      reading == Reading::rows_once ? clamp(power_of_two_above(full / items), 128, widest_team) : widest_team;
  const i64 busy = clamp(full / items, ceil_div(length, steps_when_full), length);
  return clamp(power_of_two_above(busy), 1, widest);
}

i64 width_across(i64 items, i64 length, i64 full) {
  constexpr i64 shortest_shared = 28;
  if (length < shortest_shared || items >= full) return 1;
  // Eight neighbours read a whole cache line, and are enough when that makes more blocks.
  const i64 most_teams = items * across_threads / warp_size >= full ? warp_size : 8;
  return across_threads / clamp(power_of_two_above(items), 1, most_teams);
}

// How many blocks share an item, given that each should have `length / worthwhile` steps or more.
i64 splits_for(rt::Call* call, const Launch& launch, i64 length, i64 worthwhile) {
  constexpr i64 fewest_that_repay_a_barrier = 4;
  if (length < fewest_that_repay_a_barrier * worthwhile || launch.blocks >= 2L * multiprocessors(call))
    return 1;
  return clamp(resident_blocks(call, launch.kernel, launch.threads) / launch.blocks, 1, length / worthwhile);
}

}  // namespace

i64 most_partial_bytes(rt::Call* call) {
  constexpr i64 most_blocks_each = 16;
  return 2 * most_blocks_each * multiprocessors(call) * warp_size * most_team_values *
         static_cast<i64>(sizeof(u64));
}

bool plan_teams(rt::Call* call, int kernel, i64 items, i64 length, Reading reading, Teams& teams) {
  const bool is_across = reading == Reading::across;
  teams = {{kernel, across_threads, 0}, 1, 1, nullptr};
  if (items <= 0) return true;
  const i64 full = multiprocessors(call) * threads_per_multiprocessor;
  teams.width = static_cast<i32>(is_across ? width_across(items, length, full)
                                           : width_along(items, length, full, reading));
  Launch& launch = teams.launch;
  if (!is_across) launch.threads = teams.width > 128 ? teams.width : 128;
  const i64 per_block = launch.threads / teams.width;
  launch.blocks = ceil_div(items, per_block);
  if (teams.width == 1) return true;

  constexpr i64 steps_worth_a_thread = 4;
  teams.splits = static_cast<i32>(splits_for(call, launch, length, steps_worth_a_thread * teams.width));
  if (teams.splits == 1) return true;
  launch.blocks *= teams.splits;
  launch.is_cooperative = true;
  teams.partials =
      rt::scratch(call, 2 * launch.blocks * per_block * most_team_values * static_cast<i64>(sizeof(u64)));
  return teams.partials != nullptr;
}

}  // namespace ingot::cuda
