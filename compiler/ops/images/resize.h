// Resizing images, one axis at a time.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// `nearest` takes the pixel under an output pixel's first corner, and `nearest_exact` that under its centre.
// `lanczos` needs antialiasing.
enum class Filter : uint8_t { nearest, nearest_exact, linear, cubic, lanczos };
inline bool is_nearest(Filter filter) { return filter == Filter::nearest || filter == Filter::nearest_exact; }

struct AxisResize {
  int axis;
  Expr to;
  double factor = 0;  // If positive, positions follow this and not the ratio of the sizes.
};

struct ResizeOptions {
  Filter filter = Filter::nearest;
  bool aligns_corners = false;  // The centres of the outer pixels coincide, rather than their edges.
  bool antialiases = false;
  Expr prefers_sizes =
      boolean(false);  // `nearest` ignores the factor of an axis that keeps or doubles its size.
};

Expr scaled_size(Expr size, double factor);  // Rounded down.

// Bytes are resized in the order of the axes given. Only floats and uint8 can be interpolated.
Tensor resized(Tensor input, const std::vector<AxisResize>& axes, const ResizeOptions& options);

}  // namespace ingot
