#include "compiler/codegen/choices.h"

#include <map>

#include "compiler/schedule/estimate.h"

namespace ingot::codegen {

Choices::Choices(Expr root, const std::function<bool(Expr)>& is_known) { count_uses(root, is_known); }

void Choices::count_uses(Expr expr, const std::function<bool(Expr)>& is_known) {
  if (expr.is_constant() || is_known(expr) || uses_[expr.node()]++ > 0) return;
  for (const Expr operand : expr.operands()) count_uses(operand, is_known);
}

Choices::Side Choices::side(Expr value) const {
  Side side;
  std::map<Expr, int, ExprOrder> met;
  for (Exprs unvisited{value}; !unvisited.empty();) {
    const Expr part = unvisited.back();
    unvisited.pop_back();
    const auto uses = uses_.find(part.node());
    // A load stays outside the branch, so that it starts early.
    if (uses == uses_.end() || ++met[part] < uses->second || part.op() == Op::load) continue;
    met.erase(part);
    side.cost += cost_of_operation(part);
    unvisited.insert(unvisited.end(), part.operands().begin(), part.operands().end());
  }
  for (const auto& [part, count] : met) side.shared.push_back(part);
  return side;
}

}  // namespace ingot::codegen
