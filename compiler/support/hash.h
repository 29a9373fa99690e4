// A fast hash of content that is the same on every machine. It is not cryptographic, so compare the
// content too before treating two things as one.
#pragma once

#include <cstdint>
#include <string_view>

namespace ingot {

uint64_t hash_content(std::string_view content, uint64_t seed = 0);

}  // namespace ingot
