#include "compiler/expr/facts.h"

#include <algorithm>

#include "compiler/expr/index_algebra.h"
#include "compiler/expr/polynomial.h"

namespace ingot {
namespace {

bool is_atom(Expr value) { return !value.is_constant() && value.op() != Op::add && value.op() != Op::mul; }

bool compares_indices(Expr expr) {
  return expr.dtype() == DType::boolean && !expr.operands().empty() && expr.op() != Op::load &&
         expr.operand(0).dtype() == DType::index;
}

}  // namespace

void Facts::assume(Expr condition) {
  condition = simplify(condition);
  if (condition.is_constant()) return;
  if (condition.op() == Op::bit_and) {
    assume(condition.operand(0));
    assume(condition.operand(1));
    return;
  }
  replacements_[condition] = boolean(true);
  replacements_[!condition] = boolean(false);
  if (!compares_indices(condition)) return;
  if (is_index_inequality(condition)) return assume_nonnegative(margin_of(condition));
  const Expr a = condition.operand(0);
  const Expr b = condition.operand(1);
  if (condition.op() == Op::eq) return assume_equal(a, b);
  if (proves_nonnegative(a - b)) assume_nonnegative(a - b - 1);
  if (proves_nonnegative(b - a)) assume_nonnegative(b - a - 1);
}

void Facts::assume_equal(Expr a, Expr b) {
  // The newer is replaced by the older, which cannot contain it.
  if (a.is_constant() || (!b.is_constant() && a.id() < b.id())) std::swap(a, b);
  const Interval known = narrowed(a).range();
  assume_nonnegative(a - b);
  assume_nonnegative(b - a);
  if (!is_atom(a)) return;
  if (known.low > 0) assume_nonnegative(b - known.low);
  replacements_[a] = b;
}

void Facts::assume_nonnegative(Expr value) {
  const Polynomial margin(value);
  const Exprs atoms = margin.atoms();
  if (atoms.empty()) return;
  const Expr atom = atoms[0];
  const Expr slope = value - margin.constant();
  const bool is_lower_bound = same(slope, atom);
  if (atoms.size() == 1 && atom.op() == Op::symbol && (is_lower_bound || same(slope, -atom))) {
    Interval range = narrowed(atom).range();
    if (is_lower_bound) range.low = std::max(range.low, -margin.constant());
    if (!is_lower_bound) range.high = std::min(range.high, margin.constant());
    if (range.low <= range.high) narrower_[atom] = symbol(atom.name(), DType::index, range);
    return;
  }
  nonnegative_.push_back(value);
  // A product of sizes is positive only if each of them is.
  if (slope.op() == Op::mul && margin.constant() < 0 &&
      std::ranges::all_of(slope.operands(), [](Expr factor) { return factor.range().low >= 0; })) {
    for (const Expr factor : atoms) assume_nonnegative(factor - 1);
  }
}

Expr Facts::narrowed(Expr expr) const {
  if (narrower_.empty()) return expr;
  return rewrite(expr, [&](Expr part) {
    const auto found = narrower_.find(part);
    return found == narrower_.end() ? Expr() : found->second;
  });
}

bool Facts::proves_nonnegative(Expr value) const {
  const Polynomial goal(narrowed(value));
  if (is_nonnegative(goal)) return true;
  const Exprs symbols = collect(value, Op::symbol);
  return std::ranges::any_of(nonnegative_, [&](Expr fact) {
    const bool is_related = std::ranges::any_of(symbols, [&](Expr each) { return contains(fact, each); });
    return is_related && is_nonnegative(goal - Polynomial(narrowed(fact)));
  });
}

// `expr`, whose operands are simplified already, or what the facts make of its top operation.
Expr Facts::decide(Expr expr) const {
  if (const auto found = replacements_.find(expr); found != replacements_.end()) {
    if (found->second.is_constant() || expr.operands().empty()) return simplify(found->second);
    // Later facts may turn the replacement back into `expr`, as y == x does after x//2 == y//2.
    Facts others = *this;
    others.replacements_.erase(expr);
    return others.simplify(found->second);
  }
  const bool is_extreme = expr.dtype() == DType::index && (expr.op() == Op::min || expr.op() == Op::max);
  if (!is_extreme && !compares_indices(expr)) return expr;
  const Expr a = expr.operand(0);
  const Expr b = expr.operand(1);
  if (is_extreme) {
    if (proves_nonnegative(b - a)) return expr.op() == Op::min ? a : b;
    if (proves_nonnegative(a - b)) return expr.op() == Op::min ? b : a;
  } else if (is_index_inequality(expr)) {
    if (proves_nonnegative(margin_of(expr))) return boolean(true);
    if (proves_nonnegative(-margin_of(expr) - 1)) return boolean(false);
  } else {
    if (proves_nonnegative(a - b - 1) || proves_nonnegative(b - a - 1)) return boolean(expr.op() == Op::ne);
    if (proves_nonnegative(a - b) && proves_nonnegative(b - a)) return boolean(expr.op() == Op::eq);
  }
  return expr;
}

Expr Facts::simplify(Expr expr) const {
  if (replacements_.empty() || expr.is_constant()) return expr;
  return rewrite_upward(expr, [&](Expr part) {
    try {
      return decide(part);
    } catch (const SizeOverflow&) {
      return part;
    }
  });
}

}  // namespace ingot
