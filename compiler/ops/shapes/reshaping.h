// Views of all of a tensor: reshaping, permuting and broadcasting.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

// One of the new sizes may be -1, and is then inferred.
Tensor reshaped(Tensor x, const Shape& shape);
Tensor unflatten_axis(Tensor x, int axis, const Shape& sizes);

Tensor flatten_axes(Tensor x, int first, int last);  // `last` is included.

// Drops those of `axes` whose size is 1. The rank cannot change between calls, so a doubtful size is guarded.
Tensor squeezed(Tensor x, const Axes& axes);

Tensor expanded(Tensor x, Shape shape);                                     // A size of -1 stays as it is.
Tensor move_axes(Tensor x, const Axes& sources, const Axes& destinations);  // The others keep their order.

}  // namespace ingot
