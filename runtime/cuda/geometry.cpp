// Chooses how reductions, scans and sorts spread over the GPU, from the sizes of the running call.
#include "runtime/cuda/launch.h"

namespace ingot::cuda {
namespace {

constexpr i64 warp_size = 32;
constexpr i64 threads_per_multiprocessor = 1024;  // Enough to hide the latency of memory.

i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }
i64 clamp(i64 value, i64 low, i64 high) { return value < low ? low : (value > high ? high : value); }
i64 power_of_two_above(i64 value) { return value <= 1 ? 1 : i64{2} << (63 - __builtin_clzl(value - 1)); }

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

bool scan(rt::Call* call, const RowScan& job) {
  const auto [kernel, in, out, rows, length] = job;
  if (rows == 0 || length == 0) return true;
  const i64 threads = clamp(power_of_two_above(ceil_div(length, scan_lanes)), warp_size, 512);
  Launch shape{kernel, static_cast<int>(threads), rows};
  const i64 splits = splits_for(call, shape, length, threads * scan_lanes);
  shape.blocks *= splits;
  shape.is_cooperative = splits > 1;
  void* partials = rt::scratch(call, splits > 1 ? shape.blocks * static_cast<i64>(sizeof(u64)) : 0);
  const Word parameters[] = {in, out, length, splits, partials, signals(call)};
  return partials != nullptr && launch(call, shape, parameters, sizeof parameters);
}

bool argsort(rt::Call* call, const RowSort& job) {
  const auto [kernel, in, out, rows, length, keep, is_descending] = job;
  if (rows == 0 || keep == 0) return true;
  Sort sort{in,
            nullptr,
            out,
            rows,
            length,
            keep,
            clamp(power_of_two_above(length), 2, Sort::longest_first_run),
            is_descending ? 1 : 0};
  SortItem* buffers = nullptr;
  if (sort.run < length) {
    buffers = reinterpret_cast<SortItem*>(
        rt::scratch(call, 2 * rows * length * static_cast<i64>(sizeof(SortItem))));
    if (buffers == nullptr) return false;
  }
  sort.to = buffers;
  const Launch runs{kernel, static_cast<int>(clamp(sort.run / 2, warp_size, 1024)),
                    rows * ceil_div(length, sort.run),
                    static_cast<int>(sort.run * (sizeof(u64) + sizeof(u32)))};
  if (!launch(call, runs, &sort, sizeof sort)) return false;
  for (; sort.run < length; sort.run *= 2) {
    constexpr int threads = 256;
    sort.from = sort.to;
    sort.to = sort.to == buffers ? buffers + rows * length : buffers;
    if (2 * sort.run >= length) sort.to = nullptr;
    const i64 items = rows * ceil_div(length, sort.run) * clamp(keep, 0, sort.run);
    if (!launch(call, {kernel + 1, threads, ceil_div(items, threads)}, &sort, sizeof sort)) return false;
  }
  return true;
}

}  // namespace ingot::cuda
