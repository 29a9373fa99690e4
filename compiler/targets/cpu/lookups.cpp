#include "compiler/targets/cpu/lookups.h"

#include <algorithm>

namespace ingot::codegen::cpu {
namespace {

constexpr int64_t steps_ahead = 24;

// Whether `value` reads nothing that the kernel computes, so that it is known for other rows too.
bool is_given(const Kernel& kernel, Expr value) {
  return std::ranges::none_of(collect(value, Op::load), [&](Expr read) {
    return std::ranges::any_of(kernel.stages, [&](const Stage& stage) {
      return std::ranges::count(stage.statements, read.source(), &Statement::buffer) > 0;
    });
  });
}

// A prefetch may have any address, so the indices that it loads need no clamps. Their own subscripts keep
// theirs.
Expr unclamped(Expr offset) {
  return rewrite(offset, [](Expr part) {
    if (part.op() == Op::load) return part;
    if (part.op() != Op::min && part.op() != Op::max) return Expr();
    const Expr first = part.operand(0), second = part.operand(1);
    return first.has_load() == second.has_load() ? Expr() : unclamped(first.has_load() ? first : second);
  });
}

// The offset some steps later. Indices are read only at steps that a loop takes anyway, so they are in
// bounds. A short fold would spend most of its time starting, so it looks into the next row's.
Expr later_offset(const Kernel& kernel, const Stage& stage, Expr offset) {
  const auto [step, steps] = stage.loops.back();
  const Expr row = kernel.row.axis;
  if (stage.loops.size() > 1 || row.is_constant() || !is_given(kernel, offset) || !is_given(kernel, steps))
    return substitute(offset, Exprs{step}, Exprs{min(step + steps_ahead, steps - 1)});
  const auto steps_of = [&](Expr other) { return substitute(steps, Exprs{row}, Exprs{other}); };
  // Clamped rather than masked, so that what depends on the rows alone leaves the loop.
  const auto offset_at = [&](Expr other, Expr place) {
    return substitute(offset, Exprs{row, step}, Exprs{other, max(min(place, steps_of(other) - 1), 0)});
  };
  const Expr later = step + min(steps_ahead, steps), next = min(row + 1, kernel.row.extent - 1);
  return select(later < steps, offset_at(row, later),
                offset_at(select(steps_of(next) > 0, next, row), later - steps));
}

}  // namespace

std::vector<std::pair<BufferId, Expr>> rows_looked_up_later(const Kernel& kernel, const Stage& stage,
                                                            Expr lane_axis) {
  std::vector<std::pair<BufferId, Expr>> rows;
  if (stage.loops.empty()) return rows;
  const Expr step = stage.loops.back().axis;
  if (step.is_constant() || same(step, lane_axis)) return rows;
  const auto uses = [](Expr axis) { return [axis](Expr index) { return contains(index, axis); }; };
  for (const Statement& statement : stage.statements) {
    if (statement.kind != Statement::Kind::accumulate) continue;
    for (const Expr read : collect(statement.value, Op::load)) {
      if (read.subscripts().empty()) continue;
      const Expr offset = unclamped(read.subscripts()[0]);
      const Exprs indices = collect(offset, Op::load);
      if (std::ranges::none_of(indices, uses(step)) || std::ranges::any_of(indices, uses(lane_axis)))
        continue;
      const Expr start = lane_axis.is_constant() ? offset : substitute(offset, Exprs{lane_axis}, Exprs{0});
      rows.emplace_back(read.source(), later_offset(kernel, stage, start) + offset - start);
    }
  }
  return rows;
}

}  // namespace ingot::codegen::cpu
