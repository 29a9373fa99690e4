// Maximum and average pooling over the last axes, with fixed or adaptive windows.
#pragma once

#include "compiler/ops/images/windows.h"

namespace ingot {

struct Pooling {
  Slides slides;
  bool rounds_up = false;  // See Slide::count.
};

Tensor max_pool(Tensor x, const Pooling& pooling);

// Each index is the row-major position in its plane of the first maximum, or of the last NaN.
Tensors max_pool_with_indices(Tensor x, const Pooling& pooling);

// What a window's sum is divided by: its number of elements, unless that is `fixed`.
struct Divisor {
  bool counts_padding = true;
  std::optional<int64_t> fixed = {};
};

Tensor average_pool(Tensor x, const Pooling& pooling, const Divisor& divisor);
Tensor average_pool_gradient(Tensor gradient, Tensor x, const Pooling& pooling, const Divisor& divisor);

// These cover each axis with `counts` windows of nearly equal size.

Tensors adaptive_max_pool(Tensor x, const Shape& counts);  // With indices.
Tensor adaptive_average_pool(Tensor x, const Shape& counts);
Tensor adaptive_average_pool_gradient(Tensor gradient, Tensor x, int rank);

}  // namespace ingot
