// A window that slides over the last axes of a tensor, as in convolution and pooling.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// The window along one axis.
struct Slide {
  Expr size, stride, padding, dilation;

  void require_valid(Builder& builder) const;

  Expr reach() const { return dilation * (size - 1) + 1; }

  // Where `tap` of window number `window` falls in the unpadded axis.
  Expr position(Expr window, Expr tap) const { return window * stride + tap * dilation - padding; }

  // The number of windows over an axis of `length`, which is required to be at least one. With
  // `rounds_up` the last may overhang the padding, but must start before the axis ends.
  Expr count(Builder& builder, Expr length, bool rounds_up = false) const;
};

using Slides = std::vector<Slide>;

}  // namespace ingot
