// What the compiler and the host tell the Fourier kernel.
#pragma once

#include "kernels/types.h"

namespace ingot::cuda {

struct FourierPlan {
  static constexpr int most_stages = 8;
  int length;  // Of the complex transform.
  int sign;
  bool from_reals = false, to_reals = false;
  bool is_halved = false;        // Each two reals are taken as one complex number.
  bool is_side_by_side = false;  // Neighbours in memory belong to different lines.
  int members = 1;               // The threads of one line.
  int lines = 1;                 // In a block.
  int radices[most_stages] = {};

  // With a gap after each 16 elements, strides that are powers of two spread over the banks.
  static constexpr int place_of(int element) { return element + element / 16; }
  [[nodiscard]] constexpr int line_room() const { return place_of(length) | 1; }
};

// Tensors are dense, as [outer, length, inner].
struct FourierLines {
  const void* in;
  void* out;
  // For each stage but the first, [radix, the product of the earlier radices]. If the plan is halved, the
  // first length + 1 roots of twice the length follow.
  const void* roots;
  i64 count;  // outer * inner
  i64 inner;
};

}  // namespace ingot::cuda
