// What the compiler and the runtime agree on about states.
#pragma once

namespace ingot {

// States are aligned to this many bytes, in which a batched program counts their addresses.
constexpr int state_unit = 64;

}  // namespace ingot
