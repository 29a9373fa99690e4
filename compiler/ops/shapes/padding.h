// Padding with a constant, or with the tensor's own elements.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// What each axis gains at its two ends. A negative amount crops.
struct Margins {
  Exprs before, after;
};

Tensor pad_constant(Tensor x, const Margins& margins, Expr value);

// A reflection does not repeat the edge.
enum class Border : uint8_t { reflect, replicate, circular };
Tensor pad_with_itself(Tensor x, const Margins& margins, Border border);

}  // namespace ingot
