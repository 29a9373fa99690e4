// What the compiler and the attention kernels of every device agree on.
#pragma once

namespace ingot {

// A mask is bounded over square blocks of this many queries and keys, so that hidden ones can be skipped.
constexpr int mask_block = 64;
// With no more keys than this, consulting the bounds costs more than it saves.
constexpr int most_unbounded_keys = 2 * mask_block;

}  // namespace ingot
