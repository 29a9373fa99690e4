// Walking and rebuilding expressions.
#include <unordered_map>
#include <unordered_set>

#include "compiler/expr/expr.h"

namespace ingot {
namespace {

using Memo = std::unordered_map<const ExprNode*, Expr>;

Expr rewrite_once(Expr expr, const std::function<Expr(Expr)>& replace, Memo& done);

Expr rebuilt(Expr expr, const std::function<Expr(Expr)>& replace, Memo& done) {
  Exprs operands;
  operands.reserve(expr.operands().size());
  for (const Expr operand : expr.operands()) operands.push_back(rewrite_once(operand, replace, done));
  return with_operands(expr, operands);
}

Expr rewrite_once(Expr expr, const std::function<Expr(Expr)>& replace, Memo& done) {
  if (expr.is_constant()) return expr;
  if (const auto found = done.find(expr.node()); found != done.end()) return found->second;
  Expr result = replace(expr);
  if (result.is_null()) result = rebuilt(expr, replace, done);
  done.emplace(expr.node(), result);
  return result;
}

void visit_once(Expr expr, const std::function<void(Expr)>& visitor,
                std::unordered_set<const ExprNode*>& seen) {
  if (!seen.insert(expr.node()).second) return;
  for (const Expr operand : expr.operands()) visit_once(operand, visitor, seen);
  visitor(expr);
}

}  // namespace

Expr with_operands(Expr expr, std::span<const Expr> operands) {
  if (same(expr.operands(), operands)) return expr;
  switch (expr.op()) {
    case Op::load: return load(expr.source(), expr.dtype(), operands.subspan(1), operands[0]);
    case Op::cast: return cast(operands[0], expr.dtype());
    case Op::bit_cast: return bit_cast(operands[0], expr.dtype());
    default: return apply(expr.op(), operands);
  }
}

Expr rewrite(Expr expr, const std::function<Expr(Expr)>& replace) {
  Memo done;
  return rewrite_once(expr, replace, done);
}

Expr rewrite_upward(Expr expr, const std::function<Expr(Expr)>& finish) {
  Memo done;
  const std::function<Expr(Expr)> rebuild = [&](Expr part) { return finish(rebuilt(part, rebuild, done)); };
  return rewrite_once(expr, rebuild, done);
}

Expr substitute(Expr expr, std::span<const Expr> from, std::span<const Expr> to) {
  if (same(from, to)) return expr;
  return rewrite(expr, [&](Expr part) {
    for (size_t i = 0; i < from.size(); ++i) {
      if (same(part, from[i])) return to[i];
    }
    return Expr();
  });
}

Expr mask_loads(Expr expr, Expr condition) {
  if (condition.is_true() || !expr.has_load()) return expr;
  return rewrite_upward(expr, [&](Expr part) {
    return part.op() == Op::load
               ? load(part.source(), part.dtype(), part.subscripts(), condition && part.mask())
               : part;
  });
}

void visit(Expr expr, const std::function<void(Expr)>& visitor) {
  std::unordered_set<const ExprNode*> seen;
  visit_once(expr, visitor, seen);
}

Exprs collect(Expr expr, Op op) {
  Exprs found;
  if ((op == Op::load && !expr.has_load()) || (op == Op::axis && !expr.has_axis())) return found;
  visit(expr, [&](Expr part) {
    if (part.op() == op) found.push_back(part);
  });
  return found;
}

bool contains(Expr expr, Expr part) {
  if (expr.id() <= part.id()) return same(expr, part);  // Operands are older than their users.
  if (part.has_axis() && !expr.has_axis()) return false;
  bool found = false;
  visit(expr, [&](Expr each) { found = found || same(each, part); });
  return found;
}

Expr at_example(Expr expr) {
  const Expr value =
      rewrite(expr, [](Expr part) { return part.op() == Op::symbol ? part.example() : Expr(); });
  return value.is_constant() ? value : Expr();
}

}  // namespace ingot
