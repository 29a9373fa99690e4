// Python's arithmetic on int (`index`), float (float64) and bool, for the three places where a file
// computes with numbers: nodes of the graph, sympy's formulas and guards.
#pragma once

#include <functional>
#include <string_view>

#include "compiler/graph/graph.h"

namespace ingot::pt2 {

// Receives the conditions without which Python would raise.
using Require = std::function<void(Expr condition, Message why)>;

// Functions go by their names in Python, without the module: "floordiv", "trunc", "sym_max".
bool is_python_function(std::string_view name);
Expr call_python(std::string_view name, const Exprs& arguments, const Require& require);

}  // namespace ingot::pt2
