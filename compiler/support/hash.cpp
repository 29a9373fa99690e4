#include "compiler/support/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ingot {

uint64_t hash_content(std::string_view content, uint64_t seed) {
  return XXH3_64bits_withSeed(content.data(), content.size(), seed);
}

}  // namespace ingot
