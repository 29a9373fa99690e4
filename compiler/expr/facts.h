// What is known to hold at a point of a program, beyond the symbols' own ranges.
#pragma once

#include <map>

#include "compiler/expr/expr.h"

namespace ingot {

class Facts {
 public:
  void assume(Expr condition);
  bool proves(Expr condition) const;

  // An equal expression, without the minimums, maximums and selects that the facts decide.
  Expr simplify(Expr expr) const;

 private:
  void assume_equal(Expr a, Expr b);
  bool proves_simplified(Expr condition) const;
  bool proves_nonnegative(Expr value) const;

  Exprs conditions_;
  Exprs nonnegative_;
  std::map<Expr, Expr, ExprOrder> replacements_;
};

}  // namespace ingot
