// The forms in which the compiler prepares weights for the library's kernels. All CPU levels share them.
#pragma once

#include "kernels/types.h"

namespace ingot::cpu {

// Constant right-hand sides are packed as [ceil(columns / panel_width)][depth][panel_width], padded with
// zeros.
constexpr i64 panel_width = 16;

// Narrow weights have the same panels, with the depth padded to whole runs. Integers and bfloat16 lie in
// 32-bit words, each with consecutive steps of one column from its low bits up. The other floats lie as
// float32 does.
constexpr i64 run_steps = 8;

}  // namespace ingot::cpu
