// Sizes on which the code generator and the kernels must agree.
#pragma once

#include "kernels/types.h"

namespace ingot::cpu {

constexpr i64 tile_size = 64;               // Each side of a transposing kernel's tile.
constexpr int most_streams = 3;             // The arrays that the library prefetches for an epilogue.
constexpr int scatter_buckets = 64;         // Of a target's rows, which threads share out.
constexpr int longest_shuffled_stride = 4;  // Up to it, strided elements move as whole vectors.
constexpr int largest_fourier_prime = 127;

}  // namespace ingot::cpu
