// How expressions are stored. Private to this folder.
#pragma once

#include "compiler/expr/expr.h"

namespace ingot {

struct ExprNode {
  Op op = Op::constant;
  DType dtype = DType::index;
  int64_t payload = 0;  // A constant's bits, a symbol's serial number, an axis's level or a load's source.
  Exprs operands = {};  // A load's are its mask and then its subscripts.
  Expr attached = {};   // An axis's extent or a symbol's example.
  std::string name = {};

  Interval range = {};
  uint32_t id = 0;
  uint16_t depth = 0;  // Of its operands' nesting.
  bool has_axis = false;
  bool has_load = false;
};

// The one copy of `node`, as it is. Expressions live as long as the process and belong to one thread.
Expr intern(ExprNode node);

// Likewise for an operation, or the constant that its range leaves it.
Expr make(Op op, DType type, Exprs operands);

// The constant that an operation on constants gives.
Expr fold(Op op, std::span<const Expr> operands);
Expr fold_cast(Expr value, DType type);

}  // namespace ingot
