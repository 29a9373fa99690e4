// Sampling an image at given coordinates: on a grid, such as an affine map's, or under a deformed window.
#pragma once

#include "compiler/ops/images/convolutions.h"

namespace ingot {

enum class Sampling : uint8_t { linear, nearest, cubic };
enum class Outside : uint8_t { zeros, border, reflection };

struct GridOptions {
  Sampling sampling = Sampling::linear;
  Outside outside = Outside::zeros;
  bool aligns_corners = false;  // -1 and 1 are the centres of the outer pixels, rather than their edges.
};

// [batch, channels, space...] at the points [batch, space..., coordinates], which list the last axis first.
Tensor grid_sample(Tensor input, Tensor grid, const GridOptions& options);

// The grid of a result of `size`, under the affine map in `theta` of each image.
Tensor affine_grid(Tensor theta, const Shape& size, bool aligns_corners);

// How the taps of each window move, for each of `groups` of channels.
struct Deformation {
  Tensor offsets;              // [batch, groups * taps * 2, rows, columns]
  std::optional<Tensor> mask;  // [batch, groups * taps, rows, columns], which multiplies the samples.
  int64_t groups = 1;
};

Tensor deformable_convolution(Tensor x, const ConvolutionLayer& layer, const Deformation& deformation);

}  // namespace ingot
