#include "compiler/schedule/nests/prologues.h"

#include <algorithm>
#include <set>

#include "compiler/schedule/estimate.h"

namespace ingot {
namespace {

bool only_fills(const Kernel& kernel, const Operand& row) {
  const auto is_fit = [&](const Stage& stage) {
    if (stage.loops.size() != 1 || !same(stage.loops[0].extent, row.sizes.back())) return false;
    return std::ranges::all_of(stage.statements, [&](const Statement& each) {
      if (each.kind != Statement::Kind::store) return each.kind == Statement::Kind::accumulate;
      return each.buffer == row.buffer && same(each.offset, stage.loops[0].axis) && each.mask.is_true() &&
             !each.combine;
    });
  };
  return kernel.form == Kernel::Form::along_rows && kernel.row.extent.is(1) && row.offset.is(0) &&
         row.strides.back().is(1) && std::ranges::all_of(kernel.stages, is_fit) &&
         statements_of(kernel, Statement::Kind::store).size() == 1;
}

Exprs loads_in(const Kernel& kernel) {
  std::set<Expr, ExprOrder> loads;
  for (const Expr expr : expressions_of(kernel)) {
    for (const Expr read : collect(expr, Op::load)) {
      if (!read.subscripts().empty()) loads.insert(read);
    }
  }
  return {loads.begin(), loads.end()};
}

// Beside the weights that one block reads.
bool is_cheap(const Kernel& kernel) {
  constexpr size_t most_loads = 4;
  constexpr int highest_cost = 64;
  constexpr int64_t longest_row = 8192;  // It stays in registers and shared memory.
  int cost = 0;
  for (const Expr expr : expressions_of(kernel)) cost += cost_of(expr);
  return kernel.stages[0].loops[0].extent.range().high <= longest_row &&
         loads_in(kernel).size() <= most_loads && cost <= highest_cost;
}

}  // namespace

bool take_as_prologue(const Step& before, Step& step, std::vector<Buffer>& buffers) {
  const auto* launch = before.as<step::Launch>();
  auto& call = std::get<step::LibraryCall>(step.action);
  const Operand& row = call.operands.front();
  if (launch == nullptr || buffers[row.buffer].kind != Buffer::Kind::workspace ||
      !only_fills(launch->kernel, row) || !is_cheap(launch->kernel))
    return false;
  // One block's epilogue may run before another's prologue.
  const std::vector<BufferId> written = written_buffers_of(step);
  const auto is_row = [&](Expr read) { return read.source() == row.buffer; };
  const auto changes = [&](Expr read) {
    return is_row(read) || std::ranges::count(written, read.source()) > 0;
  };
  if (std::ranges::any_of(loads_in(launch->kernel), changes) ||
      (call.epilogue && std::ranges::any_of(loads_in(*call.epilogue), is_row)) ||
      std::ranges::count(call.operands, row.buffer, &Operand::buffer) > 1)
    return false;
  call.prologue = launch->kernel;
  buffers[row.buffer].kind = Buffer::Kind::row;
  step.take_origins(before);
  return true;
}

}  // namespace ingot
