// A hand-written stand-in for the generated code of `x * SCALE`, so that the runtime can be built with
// sanitizers. It asks for workspace and threads as a real program does.
#include "runtime/program.h"

#ifndef SCALE
#define SCALE 2
#endif

namespace ingot::rt {
namespace {

struct Scaling {
  const f32* from;
  f32* to;
  f32 factor;
  i64* items_by_worker;  // Plain memory: two pieces at once with one worker would be a race.
};

void scale(const void* closure, i64 begin, i64 end, int worker) {
  const Scaling& scaling = *static_cast<const Scaling*>(closure);
  for (i64 index = begin; index < end; ++index) scaling.to[index] = scaling.from[index] * scaling.factor;
  scaling.items_by_worker[worker] += end - begin;
}

bool run(Call* call) {
  constexpr i64 grain = 64;
  const Argument& x = call->inputs[0];
  const i64 count = x.sizes[0];
  auto* middle = reinterpret_cast<f32*>(reserve(call, 0, count * i64{sizeof(f32)}));
  auto* items = reinterpret_cast<i64*>(scratch(call, call->threads * i64{sizeof(i64)}));
  auto* y = static_cast<f32*>(output(call, 0, x.sizes));
  if (middle == nullptr || items == nullptr || y == nullptr) return false;
  for (int worker = 0; worker < call->threads; ++worker) items[worker] = 0;
  const Scaling first{static_cast<const f32*>(x.data), middle, -1, items};
  const Scaling second{middle, y, -SCALE, items};
  parallel_for(call, count, grain, scale, &first);
  parallel_for(call, count, 3 * grain, scale, &second);
  i64 total = 0;
  for (int worker = 0; worker < call->threads; ++worker) total += items[worker];
  return total == 2 * count || refuse(call, "the pieces do not add up to the loop", nullptr, 0);
}

bool output_sizes(Call* call, i64* sizes) {
  sizes[0] = call->inputs[0].sizes[0];
  return true;
}

constexpr Leaf x{"x", Type::f32, 1, false, false};
constexpr Leaf y{"y", Type::f32, 1, false, false};
constexpr Variant variant{Hardware::x86_64_v3, run};
constexpr Entry entry{"forward", &x, 1, &y, 1, &variant, 1, 1, 0, output_sizes};

}  // namespace
}  // namespace ingot::rt

extern "C" const ingot::rt::Program ingot_program{"{}", &ingot::rt::entry, 1, nullptr, 0};
