// Folds over runs of an axis whose lengths are data.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

struct Segments {
  Tensor bounds;             // The data's sizes before the axis, and then each segment's length.
  bool are_offsets = false;  // Or else each one's start, and the last one's end.
  bool must_cover = true;    // Lengths are checked to add up to the axis.
};

struct SegmentFold {
  Reducer reducer;
  bool averages = false;
  std::optional<Expr> initial = {};  // One more term, which an average does not count.
};

Tensor reduce_segments(Tensor data, int axis, const Segments& segments,
                       const SegmentFold& fold);  // Of floats.

}  // namespace ingot
