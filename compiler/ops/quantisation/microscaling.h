// Microscaling: floats of 4 or 8 bits, with one 8-bit scale for each short block along the last axis.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

// The e2m1 floats that bytes hold, the lower half first.
Tensor unpack_float4(Tensor bytes);

// [rows, columns] from the order that tensor cores want: tiles of 128 x 4, each as [32][4][4].
Tensor unswizzle_scales(Tensor scales, Expr rows, Expr columns);

struct SmallFloat {
  std::optional<DType> type;  // Nothing for e2m1.
  double largest;
};

// With `up`, a block's largest value fits. With `down` it has the elements' largest exponent, and may clip.
enum class ScaleRounding : uint8_t { up, down };

// What is left of `x` after it is stored so, with scales that are powers of two.
Tensor round_to_microscaled(Tensor x, const SmallFloat& element, Expr block, ScaleRounding rounding);

}  // namespace ingot
