// What is known to hold at a point of a program, beyond the symbols' own ranges.
#pragma once

#include <map>

#include "compiler/expr/expr.h"

namespace ingot {

class Facts {
 public:
  void assume(Expr condition);
  bool proves(Expr condition) const { return simplify(condition).is_true(); }

  // An equal expression, without the comparisons, minimums and maximums that the facts decide.
  Expr simplify(Expr expr) const;

 private:
  void assume_equal(Expr a, Expr b);
  void assume_nonnegative(Expr value);
  Expr narrowed(Expr expr) const;
  bool proves_nonnegative(Expr value) const;
  Expr decide(Expr expr) const;

  std::map<Expr, Expr, ExprOrder> replacements_;  // Conditions by their truth, and sizes by equal ones.
  std::map<Expr, Expr, ExprOrder> narrower_;      // For a symbol, a stand-in with a tighter range.
  Exprs nonnegative_;
};

}  // namespace ingot
