// The forms in which the compiler prepares weights for the library's kernels. All CPU levels share them.
#pragma once

#include "kernels/types.h"

namespace ingot::cpu {

// Constant right-hand sides are packed as [ceil(columns / panel_width)][depth][panel_width], padded with
// zeros.
constexpr i64 panel_width = 16;

}  // namespace ingot::cpu
