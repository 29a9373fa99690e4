// Finds the work that only one side of a choice needs, which a branch can then skip.
#pragma once

#include <unordered_map>

#include "compiler/expr/expr.h"

namespace ingot::codegen {

class Choices {
 public:
  // What `is_known` accepts is already computed.
  Choices(Expr root, const std::function<bool(Expr)>& is_known);

  struct Side {
    int cost = 0;  // Of what nothing else in the root needs.
    Exprs shared;  // The operands of that work which something else needs too.
  };
  Side side(Expr value) const;

 private:
  void count_uses(Expr expr, const std::function<bool(Expr)>& is_known);

  std::unordered_map<const ExprNode*, int> uses_;
};

}  // namespace ingot::codegen
