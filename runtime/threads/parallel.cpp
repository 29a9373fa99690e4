// Cuts a kernel's loop into pieces for the model's threads or the host's.
#include <atomic>

#include "runtime/objects.h"
#include "runtime/threads/float_environment.h"

namespace ingot::rt {
namespace {

// Fine enough to even out threads of unequal speed. The pool claims many pieces at a time.
constexpr i64 pieces_per_thread = 16;
// A grain takes some microseconds, so a long loop looks for a cancellation about every millisecond.
constexpr i64 grains_per_slice = 64;

struct HostedLoop {
  const Loop& loop;
  std::atomic<i32> next_piece;
};

void run_hosted(void* closure, i32 worker) {
  auto& [loop, next_piece] = *static_cast<HostedLoop*>(closure);
  const DefaultFloatEnvironment environment;
  for (i32 piece = next_piece++; piece < loop.pieces; piece = next_piece++)
    loop.run(piece, piece + 1, worker);
}

struct SlicedTask {
  Call* call;
  Task task;
  const void* closure;
  i64 slice;
};

void run_in_slices(const void* closure, i64 begin, i64 end, int worker) {
  const auto& sliced = *static_cast<const SlicedTask*>(closure);
  for (; begin < end && keep_going_in_kernel(sliced.call); begin += sliced.slice)
    sliced.task(sliced.closure, begin, end - begin < sliced.slice ? end : begin + sliced.slice, worker);
}

void spread(Call* call, i64 count, i64 grain, Task task, const void* closure) {
  if (count / 2 < grain || call->threads == 1) {
    task(closure, 0, count, 0);
    return;
  }
  const i64 most = call->threads * pieces_per_thread;
  const i64 pieces = count / grain < most ? count / grain : most;
  const Loop loop{task, closure, count / pieces, static_cast<i32>(count % pieces), static_cast<i32>(pieces)};
  Model& model = *static_cast<Context*>(call)->model;
  if (model.options.parallel_for == nullptr) {
    model.pool.run(loop, static_cast<Context*>(call)->caller);
    return;
  }
  HostedLoop hosted{loop, 0};
  const i32 workers = loop.pieces < call->threads ? loop.pieces : call->threads;
  model.options.parallel_for(model.options.parallel_for_user, workers, run_hosted, &hosted);
}

}  // namespace

bool parallel_for(Call* call, i64 count, i64 grain, Task task, const void* closure) {
  if (grain < 1) grain = 1;
  if (count / grains_per_slice <= grain || call->part != nullptr) {
    if (count > 0) spread(call, count, grain, task, closure);
    return true;
  }
  const SlicedTask sliced{call, task, closure, grain * grains_per_slice};
  spread(call, count, grain, run_in_slices, &sliced);
  return static_cast<Context*>(call)->report.status() == INGOT_OK;
}

}  // namespace ingot::rt
