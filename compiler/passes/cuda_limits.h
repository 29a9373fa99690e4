// What the CUDA lowering and the CUDA back end must agree on.
#pragma once

#include <cstdint>

namespace ingot {

// Attention with at most this many queries runs without tensor cores, one query to a block.
constexpr int64_t most_single_queries = 4;

}  // namespace ingot
