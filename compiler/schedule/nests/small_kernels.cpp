#include "compiler/schedule/nests/small_kernels.h"

#include <algorithm>
#include <numeric>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/schedule/estimate.h"
#include "compiler/schedule/nests/nest.h"

namespace ingot {
namespace {

bool only_stores(const Kernel& kernel) {
  const auto is_plain = [](const Statement& each) {
    return each.kind == Statement::Kind::store && !each.combine;
  };
  const auto is_fit = [&](const Stage& stage) {
    const bool has_fixed_loops =
        std::ranges::all_of(stage.loops, [](const Loop& loop) { return loop.extent.is_constant(); });
    return has_fixed_loops && std::ranges::all_of(stage.statements, is_plain);
  };
  return kernel.form != Kernel::Form::transposing && std::ranges::all_of(kernel.stages, is_fit);
}

bool are_unrelated(const Step& first, const Step& second) {
  const std::vector<BufferId> stored = written_buffers_of(first), also_stored = written_buffers_of(second);
  const auto is_stored = [&](Expr read) {
    return std::ranges::count(stored, read.source()) + std::ranges::count(also_stored, read.source()) > 0;
  };
  for (const Step* step : {&first, &second}) {
    for (const Expr expr : expressions_of(*kernel_of(*step))) {
      if (std::ranges::any_of(collect(expr, Op::load), is_stored)) return false;
    }
  }
  return std::ranges::find_first_of(stored, also_stored) == stored.end();
}

// Each stage with all the loops around it.
std::vector<Stage> stages_of(const Kernel& first, const Kernel& second) {
  std::vector<Stage> stages;
  for (const Kernel* kernel : {&first, &second}) {
    for (Stage stage : kernel->stages) {
      stage.loops.insert(stage.loops.begin(), {kernel->row, kernel->column});
      std::erase_if(stage.loops, [](const Loop& loop) { return loop.axis.is_constant(); });
      stages.push_back(std::move(stage));
    }
  }
  return stages;
}

// The longest run that divides every stage's innermost loop, or 0.
int64_t common_columns(const std::vector<Stage>& stages) {
  int64_t columns = 0;
  for (const Stage& stage : stages) {
    const auto innermost = stage.loops.empty() ? std::nullopt : stage.loops.back().extent.as_int();
    if (!innermost) return 0;
    columns = std::gcd(columns, *innermost);
  }
  return columns;
}

// A stage with fewer rows than the kernel is masked in the others.
void add_statements(Stage stage, Kernel& kernel) {
  Shape outer = extents_of(stage.loops);
  outer.back() = outer.back() / kernel.column.extent;
  const Expr is_own = kernel.row.axis < product(outer);
  Exprs places = unflatten_index(kernel.row.axis, outer);
  places.back() = places.back() * kernel.column.extent + kernel.column.axis;
  for (Statement& statement : stage.statements) {
    transform_statement(statement, [&](Expr expr) {
      return mask_loads(substitute(expr, axes_of(stage.loops), places), is_own);
    });
    statement.mask = statement.mask && is_own;
    kernel.stages[0].statements.push_back(std::move(statement));
  }
}

}  // namespace

bool take_small_kernel(const Step& before, Step& step, int64_t most_elements) {
  constexpr int64_t shortest_vector = 8;
  constexpr size_t most_statements = 8;
  const auto *first = before.as<step::Launch>(), *second = step.as<step::Launch>();
  if (first == nullptr || second == nullptr || !only_stores(first->kernel) || !only_stores(second->kernel) ||
      !are_unrelated(before, step))
    return false;
  const std::vector<Stage> stages = stages_of(first->kernel, second->kernel);
  const int64_t columns = common_columns(stages);
  if (columns == 0 || columns % shortest_vector != 0) return false;

  Expr rows = 0;
  size_t statements = 0;
  for (const Stage& stage : stages) {
    const Expr own = product(extents_of(stage.loops)) / columns;
    if ((own >= rows).is_true()) rows = own;
    if (!(own <= rows).is_true()) return false;  // Sizes that grow apart would leave most threads idle.
    statements += stage.statements.size();
  }
  if (statements > most_statements || estimate(rows * columns) > static_cast<double>(most_elements))
    return false;

  Kernel kernel{.row = {axis(0, rows), rows},
                .tile = {},
                .column = {axis(2, columns), columns},
                .stages = {{}},
                .is_serial = first->kernel.is_serial || second->kernel.is_serial};
  for (const Stage& stage : stages) add_statements(stage, kernel);
  step.action = step::Launch{std::move(kernel)};
  step.take_origins(before);
  return true;
}

}  // namespace ingot
