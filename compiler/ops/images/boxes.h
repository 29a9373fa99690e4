// Operators on boxes, which are rows of (x1, y1, x2, y2).
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// The positions of the boxes that are kept, best first. Overlap is intersection over union.
Tensor suppress_non_maxima(Tensor corners, Tensor scores, Expr most_overlap);

struct RoiOptions {
  Expr height, width;       // In bins.
  Expr scale;               // From the regions' units to pixels.
  int64_t samples = 0;      // Along each side of a bin, if positive. Else there is about one for each pixel.
  bool is_aligned = false;  // Pixels are centred on halves, and a region may be thinner than one.
  bool has_channels_by_bin = false;  // Each bin reads channels of its own.
};

// The mean of bilinear samples in each bin of each region. A region is an image's number and then a box.
Tensor roi_align(Tensor input, Tensor regions, const RoiOptions& options);

// The largest pixel in each bin, or with channels by bin their mean. The regions are rounded to pixels.
Tensor roi_pool(Tensor input, Tensor regions, const RoiOptions& options);

}  // namespace ingot
