// A tensor's bytes as another type.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// The same little-endian bytes as elements of `type`. The last size grows or shrinks to fit.
Tensor reinterpreted(Tensor x, DType type);

}  // namespace ingot
