#include "compiler/codegen/bands.h"

#include <algorithm>
#include <cmath>

#include "compiler/codegen/routine.h"
#include "compiler/ops/composites/recurrence.h"
#include "compiler/schedule/estimate.h"

namespace ingot::codegen {
namespace {

struct Weights {
  double bytes = 0;
  double burden = 0;  // The same, with narrow ones counted as more, since their products are faster.
};

Weights weights_of(const Step& step, const Program& program) {
  constexpr double narrow_speedup = 8;
  const auto* call = step.as<step::LibraryCall>();
  if (call == nullptr) return {};
  Weights weights;
  for (const Operand& operand : call->operands) {
    const Buffer& buffer = program.buffers[operand.buffer];
    if (buffer.kind != Buffer::Kind::weight) continue;
    const double bytes = estimate(buffer.count()) * byte_size(buffer.dtype);
    weights.bytes += bytes;
    weights.burden += byte_size(buffer.dtype) < 4 ? narrow_speedup * bytes : bytes;
  }
  return weights;
}

double typical_work(const Step& step, const Program& program, double weight_bytes) {
  constexpr double operations_for_a_byte = 4;
  const Routine routine = routine_of(step, program);
  const auto typical = [&](Expr formula) {
    const Expr value = rewrite(substitute(formula, routine.parameters, routine.arguments), [](Expr part) {
      return part.op() == Op::cast && is_float(part.dtype()) ? real(estimate(part.operand(0)), part.dtype())
                                                             : Expr();
    });
    return value.as_float().value_or(0);
  };
  const Work work = work_of(routine);
  return typical(work.flops) + operations_for_a_byte * std::max(typical(work.bytes) - weight_bytes, 0.0);
}

// A step in a loop reads its weights at each turn, so only the rows of a band can repay that.
int64_t fewest_rows(const Program& program, const Costs& costs) {
  constexpr double cached_bytes = 512 << 10;
  constexpr int64_t tile_rows = 8;
  double repeated = 0;
  for_each_step(program.body, [&](const Step& step) {
    const auto* call = step.as<step::LibraryCall>();
    if (call != nullptr && call->composite.operation->name() == RecurrentSteps::kind)
      repeated = std::max(repeated, weights_of(step, program).bytes);
    if (const auto* loop = step.as<step::Repeat>())
      for_each_step(loop->body, [&](const Step& inner) { repeated += weights_of(inner, program).bytes; });
  });
  return repeated == 0 ? 1
                       : (repeated <= cached_bytes ? tile_rows : std::max(2 * costs.band_reuse, tile_rows));
}

}  // namespace

SmallestBand smallest_band(const Graph& graph, const Program& program, const Costs& costs) {
  if (costs.band_work == 0) return {};
  double work = 0;
  Weights weights;
  int steps = 0;
  for_each_step(program.body, [&](const Step& step) {
    if (step.as<step::LibraryCall>() == nullptr && step.as<step::Launch>() == nullptr) return;
    const Weights own = weights_of(step, program);
    weights = {weights.bytes + own.bytes, weights.burden + own.burden};
    work += typical_work(step, program, own.bytes);
    ++steps;
  });
  if (steps < 2) return {};
  double input_bytes = 0;
  for (const GraphInput& input : graph.inputs)
    input_bytes += estimate_product(graph[input.node].shape) * byte_size(graph[input.node].dtype);
  constexpr double last_cache_bytes = 32 << 20, memory_slowdown = 4, never = 1e15;
  const double reuse =
      static_cast<double>(costs.band_reuse) * (weights.bytes > last_cache_bytes ? memory_slowdown : 1);
  const double least = std::max(static_cast<double>(costs.band_work), reuse * weights.burden);
  return {static_cast<int64_t>(std::ceil(std::clamp(input_bytes * least / std::max(work, 1.0), 1.0, never))),
          fewest_rows(program, costs)};
}

}  // namespace ingot::codegen
