// Recomputes what a row would otherwise store and load again.
#include <algorithm>

#include "compiler/expr/index_algebra.h"
#include "compiler/graph/compose.h"
#include "compiler/schedule/estimate.h"
#include "compiler/schedule/nests/nest.h"
#include "compiler/targets/cuda/loops/kernel_frame.h"

namespace ingot::codegen::cuda {
namespace {

struct Store {
  const Stage* stage;
  const Statement* statement;
};

// The value that `store` put where `read` looks, or null if that is not plain to see. The scheduler has
// proved that the read lies in the same row.
Expr stored_value(const Store& store, Expr read) {
  const Exprs axes = axes_of(store.stage->loops);
  const Shape extents = extents_of(store.stage->loops);
  const Expr row_start = store.statement->offset - flatten_index(axes, extents);
  if (!store.statement->mask.is_true() ||
      std::ranges::any_of(axes, [&](Expr axis) { return contains(row_start, axis); }))
    return {};
  const Index point = unflatten_index(read.subscripts()[0] - row_start, extents);
  return mask_loads(substitute(store.statement->value, axes, point), read.mask());
}

}  // namespace

void forward_stores(Kernel& kernel, const Routine& routine) {
  std::map<BufferId, std::vector<Store>> stores;
  std::set<BufferId> still_read;
  for (Stage& stage : kernel.stages) {
    const auto forwarded = [&](Expr part) {
      if (part.op() != Op::load || !stores.contains(part.source())) return part;
      const std::vector<Store>& earlier = stores.at(part.source());
      // Other offsets would multiply the work, or reach parts of the row that another kernel wrote.
      const bool is_simple =
          earlier.size() == 1 && (routine.buffers.at(part.source()).kind == Buffer::Kind::row ||
                                  same(part.subscripts()[0], earlier[0].statement->offset));
      const Expr value = is_simple ? stored_value(earlier[0], part) : Expr();
      constexpr int dearest = 2000;
      if (!value.is_null() && cost_of(value) <= dearest) return value;
      still_read.insert(part.source());
      return part;
    };
    for (Statement& statement : stage.statements)
      transform_statement(statement, [&](Expr expr) { return rewrite_upward(expr, forwarded); });
    for (const Statement& statement : stage.statements) {
      if (statement.kind == Statement::Kind::store) stores[statement.buffer].push_back({&stage, &statement});
    }
  }
  for (Stage& stage : kernel.stages) {
    std::erase_if(stage.statements, [&](const Statement& statement) {
      return statement.kind == Statement::Kind::store &&
             routine.buffers.at(statement.buffer).kind == Buffer::Kind::row &&
             !still_read.contains(statement.buffer);
    });
  }
  std::erase_if(kernel.stages, [](const Stage& stage) { return stage.statements.empty(); });
}

}  // namespace ingot::codegen::cuda
