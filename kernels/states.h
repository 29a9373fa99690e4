// What the compiler and the runtime agree on about states.
#pragma once

namespace ingot {

// States are aligned to this many bytes, in which a batched program counts their addresses.
constexpr int state_unit = 64;

// A library with paged caches has one more buffer, which hosts do not see: the first position that a call may
// write, and the end of those (int64). A check with this message fails for any other, and the runtime then
// finds memory and calls again.
constexpr char writable_positions[] = "ingot:writable";
constexpr char unwritable_position[] = "the state has no memory of its own for position {}";

}  // namespace ingot
