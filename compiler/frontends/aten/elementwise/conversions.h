// The conversion that the importer needs besides the operators.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::aten {

// The same little-endian bytes as elements of `type`. The last size grows or shrinks to fit.
Tensor reinterpreted(Tensor x, DType type);

}  // namespace ingot::aten
