// The windows of convolutions and pools, whose padding may differ at the two ends of an axis.
#pragma once

#include "compiler/frontends/onnx/call.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/ops/images/windows.h"

namespace ingot::onnx {

// From the attributes `strides`, `dilations`, `pads` and `auto_pad`, over axes of the sizes `space`.
Window window_of(const Call& call, const Shape& space, const Shape& taps);

// Their padding is that before each axis.
Slides slides_of(const Window& window, const Shape& taps);

// Without the bias.
ConvolutionProblem convolution_problem(const Call& call, Tensor x, Tensor weight);

}  // namespace ingot::onnx
