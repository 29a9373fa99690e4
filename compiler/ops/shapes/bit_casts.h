// A tensor's bytes as another type.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Field `position` of `bits` bits in an integer, the lowest first, in the integer's type.
Expr bit_field(Expr word, Expr position, int bits);

// The same little-endian bytes as elements of `type`. The last size grows or shrinks to fit.
Tensor reinterpreted(Tensor x, DType type);

}  // namespace ingot
