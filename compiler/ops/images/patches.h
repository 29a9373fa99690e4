// Between an image and the contents of its sliding windows.
#pragma once

#include "compiler/ops/images/windows.h"

namespace ingot {

// The windows over the last axes of `x`, as [leading..., taps..., windows...], with zeros in the padding.
Tensor patches_of(Tensor x, const Slides& slides, const Shape& windows);

// A tap's value, from the leading subscripts, the tap and the window's number.
using Patch = std::function<Expr(const Index& leading, const Index& tap, const Index& window)>;

// The inverse of taking windows: each element is the sum of the taps that fall on it.
Tensor overlap_add(Builder& builder, const Shape& shape, const Slides& slides, const Shape& windows,
                   const Patch& patch);

// The same two, between [batch, channels, rows, columns] and [batch, channels * taps, windows]. The batch is
// optional.
Tensor image_to_columns(Tensor x, const Slides& slides);
Tensor columns_to_image(Tensor x, const Slides& slides, const Shape& image);

}  // namespace ingot
