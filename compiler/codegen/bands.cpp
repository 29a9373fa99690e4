#include "compiler/codegen/bands.h"

#include <algorithm>
#include <cmath>

#include "compiler/codegen/routine.h"
#include "compiler/schedule/estimate.h"

namespace ingot::codegen {
namespace {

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

}  // namespace

int64_t band_bytes(const Graph& graph, const Program& program, const Costs& costs) {
  if (costs.band_work == 0) return 0;
  constexpr double narrow_speedup = 8;  // Of products, at most, for each byte of their weights.
  double work = 0, weights = 0;
  for_each_step(program.body, [&](const Step& step) {
    const auto* call = step.as<step::LibraryCall>();
    if (call == nullptr && step.as<step::Launch>() == nullptr) return;
    double own = 0;
    for (const Operand& operand : call == nullptr ? std::vector<Operand>() : call->operands) {
      const Buffer& buffer = program.buffers[operand.buffer];
      if (buffer.kind != Buffer::Kind::weight) continue;
      const double bytes = estimate(buffer.count()) * byte_size(buffer.dtype);
      own += bytes;
      weights += byte_size(buffer.dtype) < 4 ? narrow_speedup * bytes : bytes;
    }
    work += typical_work(step, program, own);
  });
  double input_bytes = 0;
  for (const GraphInput& input : graph.inputs)
    input_bytes += estimate_product(graph[input.node].shape) * byte_size(graph[input.node].dtype);
  const double least =
      std::max(static_cast<double>(costs.band_work), static_cast<double>(costs.band_reuse) * weights);
  constexpr double never = 1e15;
  return static_cast<int64_t>(std::ceil(std::clamp(input_bytes * least / std::max(work, 1.0), 1.0, never)));
}

}  // namespace ingot::codegen
