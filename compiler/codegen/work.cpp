// How much a routine computes and moves, as formulas of its parameters.
#include <algorithm>

#include "compiler/codegen/routine.h"
#include "compiler/schedule/estimate.h"
#include "compiler/schedule/implementation.h"

namespace ingot::codegen {
namespace {

Expr number(double value) { return real(value, DType::f64); }

// A loop's length, or a typical one where that differs from point to point.
Expr iterations_of(Expr extent) {
  constexpr double typical_of_data = 32;
  if (extent.has_load()) return number(typical_of_data);
  return cast(rewrite(extent, [](Expr part) { return part.op() == Op::axis ? Expr(0) : Expr(); }),
              DType::f64);
}

Expr iterations_of(std::span<const Loop> loops) {
  Expr iterations = number(1);
  for (const Loop& loop : loops) iterations = iterations * iterations_of(loop.extent);
  return iterations;
}

Expr distinct_elements(const Operand& operand) {
  Expr count = number(1);
  for (size_t i = 0; i < operand.sizes.size(); ++i) {
    if (!operand.strides[i].is(0)) count = count * cast(operand.sizes[i], DType::f64);
  }
  return count;
}

// Each buffer counts once, with as many elements as its first access reaches.
Expr bytes_of(const Kernel& kernel, const Routine& routine) {
  std::vector<BufferId> unseen = routine.pointers;
  Expr bytes = number(0);
  for (const Stage& stage : kernel.stages) {
    const auto count = [&](BufferId buffer, Expr offset) {
      if (std::erase(unseen, buffer) == 0) return;
      std::vector<Loop> loops = stage.loops;
      loops.insert(loops.end(), {kernel.row, kernel.tile, kernel.column});
      std::erase_if(loops, [&](const Loop& loop) { return !contains(offset, loop.axis); });
      bytes = bytes + iterations_of(loops) * byte_size(routine.buffers.at(buffer).dtype);
    };
    for (const Statement& statement : stage.statements) {
      for (const Expr read : collect(statement.value, Op::load)) {
        if (!read.subscripts().empty()) count(read.source(), read.subscripts()[0]);
      }
      if (statement.kind == Statement::Kind::store) count(statement.buffer, statement.offset);
    }
  }
  return bytes;
}

Expr flops_of(const step::LibraryCall& call) {
  std::vector<Shape> operands;
  for (const Operand& operand : call.operands) operands.push_back(operand.sizes);
  return 2 * call.composite.implementation->work(*call.composite.operation, operands, call.result().sizes);
}

}  // namespace

Expr cost_of_point(const Kernel& kernel) {
  Expr total = number(0);
  for (const Stage& stage : kernel.stages) {
    int cost = 0;
    for (const Statement& statement : stage.statements)
      cost += 2 + cost_of(statement.value) + cost_of(statement.mask);
    total = total + iterations_of(stage.loops) * cost;
  }
  return total;
}

Work work_of(const Routine& routine) {
  const Kernel* kernel = kernel_of(routine.step);
  const auto* call = routine.step.as<step::LibraryCall>();
  if (call == nullptr) {
    const Expr points = iterations_of(std::vector{kernel->row, kernel->tile, kernel->column});
    return {points * cost_of_point(*kernel), bytes_of(*kernel, routine)};
  }
  const auto bytes_in = [&](const Operand& operand) {
    return distinct_elements(operand) * byte_size(routine.buffers.at(operand.buffer).dtype);
  };
  Expr bytes = kernel == nullptr ? bytes_in(call->result()) : bytes_of(*kernel, routine);
  for (const Operand& operand : call->operands) bytes = bytes + bytes_in(operand);
  return {flops_of(*call), bytes};
}

}  // namespace ingot::codegen
