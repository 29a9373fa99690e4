// Convolution layers over [batch, channels, space...], their transposes and their gradients.
#pragma once

#include "compiler/ops/images/windows.h"

namespace ingot {

struct ConvolutionLayer {
  Tensor weight;  // [filters, channels / groups, taps...]; of a transpose, [channels, filters / groups,
                  // taps...].
  std::optional<Tensor> bias;
  Slides slides;
  int64_t groups = 1;
  bool pads_evenly = false;  // Pads by each window's reach, less one, with any odd element at the end.
};

Tensor convolution_of(Tensor x, const ConvolutionLayer& layer);

// `extra` lengthens each axis of the result at its end.
Tensor transposed_convolution_of(Tensor x, const ConvolutionLayer& layer, const Exprs& extra);

// The unrounded sums of a transposed convolution over `space`, without the bias.
Tensor convolve_transposed(Tensor x, const ConvolutionLayer& layer, const Shape& space);

// Of the input, the weight and the bias, where the result has the gradient `y`.
Tensors convolution_gradients(Tensor y, Tensor x, const ConvolutionLayer& layer);
Tensors transposed_convolution_gradients(Tensor y, Tensor x, ConvolutionLayer layer);

}  // namespace ingot
