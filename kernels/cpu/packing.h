// The forms in which the compiler prepares weights for the library's kernels. All CPU levels share them.
#pragma once

#include "kernels/types.h"

namespace ingot::cpu {

// Constant right-hand sides are packed as [ceil(columns / panel_width)][depth][panel_width], padded with
// zeros.
constexpr i64 panel_width = 16;

// Some processors multiply faster with a few facts about packed weights (see paired.h). The depth is cut into
// slices, and a slice into whole periods, of which the first two steps are a pair. The header repeats the
// weights' root mean square, or 0 if they are unfit. The sums of the pairs' products follow, as
// [slices][columns, padded to whole panels].
constexpr i64 pairing_depth = 256;
constexpr i64 pairing_period = 4;
constexpr i64 pairing_header = 16;
constexpr i64 pairing_floats(i64 depth, i64 columns) {
  const i64 slices = (depth + pairing_depth - 1) / pairing_depth;
  return pairing_header + slices * ((columns + panel_width - 1) / panel_width * panel_width);
}

// Narrower or shallower weights do not repay the preparation of the other operand.
constexpr bool is_worth_pairing(i64 depth, i64 columns) { return depth >= 64 && columns >= 128; }

// Winograd's convolution computes tiles of 2 x 2 or 4 x 4 outputs from polynomials' values at 0, at plus and
// minus 1 or these two, and at infinity. These round far less than the usual 1 and 2.
constexpr f32 winograd_inner_point = 0.625F;
constexpr f32 winograd_outer_point = 1.5F;

// The weight of tap `tap` of three in transformed element `element` of tile + 2.
constexpr f64 winograd_weight(int tile, int element, int tap) {
  constexpr f64 inner = winograd_inner_point, outer = winograd_outer_point;
  const f64 points[] = {0, tile == 2 ? 1 : inner, tile == 2 ? -1 : -inner, outer, -outer};
  if (element == tile + 1) return tap == 2 ? 1 : 0;
  f64 weight = 1;
  for (int i = 0; i < tap; ++i) weight *= points[element];
  for (int other = 0; other <= tile; ++other) {
    if (other != element) weight /= points[element] - points[other];
  }
  return weight;
}

}  // namespace ingot::cpu
