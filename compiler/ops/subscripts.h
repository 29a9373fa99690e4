// Lists of axes and of sizes, and positions along an axis.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

Axes axis_range(int first, int end);

Exprs first_of(const Exprs& list, int count);
Exprs last_of(const Exprs& list, int count);
Expr entry_at(const Exprs& list, Expr position);  // For a position known only at run time.

// `position` counted from the front, where a negative one counts from the back. It is not checked.
Expr from_front(Builder& builder, Expr position, Expr size);

// A computed or loaded integer as a subscript below `size`, for one that is in bounds by construction.
inline Expr trusted(Expr position, Expr size) { return subscript(position, size, Negative::refused); }

}  // namespace ingot
