// How much a file may ask for. Each limit is far above what real models need; docs/limits.md lists them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ingot::pt2::limits {

constexpr size_t json_bytes = size_t{256} << 20;
constexpr size_t json_values = 20'000'000;
constexpr size_t nodes = 500'000;
constexpr size_t alternatives = 64;  // Programs for other sizes.
constexpr size_t rank = 32;
constexpr int subgraph_depth = 16;
constexpr int tree_depth = 64;  // Of nested arguments and results.
constexpr int formula_depth = 100;
constexpr size_t formula_bytes = size_t{64} << 10;
constexpr size_t pickle_instructions = 4'000'000;
constexpr int64_t elements = int64_t{1} << 48;  // Of a tensor, and of its storage.

// Bytes that an archive may make from nothing, by inflating entries or by zero strides: this many, plus
// `growth` times what it stores.
constexpr size_t free_bytes = size_t{1} << 30;
constexpr size_t growth = 8;

}  // namespace ingot::pt2::limits
