// The formulas of an exported file, all of them Python expressions:
//
//   Mul(Integer(2), Symbol('s77', integer=True))     a size, in sympy's `srepr`
//   2*s77 + 1                                        the key of a range
//   (L['x'].size()[0] % 3) == 1                      a guard
#pragma once

#include <string>
#include <vector>

#include "compiler/frontends/pt2/sizes/python_numbers.h"

namespace ingot::pt2 {

// The steps after `L`: {"x", "size()", "0"} for L['x'].size()[0].
using SourcePath = std::vector<std::string>;

struct FormulaScope {
  std::function<Expr(const std::string&)> symbol = {};
  std::function<Expr(const SourcePath&)> source = {};
  Require require = [](Expr, const Message&) {};
};

Expr evaluate_formula(std::string_view text, const FormulaScope& scope);

}  // namespace ingot::pt2
