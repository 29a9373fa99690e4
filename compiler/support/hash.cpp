#include "compiler/support/hash.h"

#include <algorithm>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "compiler/support/files.h"

namespace ingot {

uint64_t hash_content(std::string_view content, uint64_t seed) {
  return XXH3_64bits_withSeed(content.data(), content.size(), seed);
}

size_t ContentNumbers::number_of(const Bytes& content) {
  // Hashing the ends is enough to tell weights apart, and leaves the rest of a mapped file unread.
  constexpr size_t sample = 1024;
  const std::string_view bytes = content.view();
  const uint64_t head = hash_content(bytes.substr(0, sample), bytes.size());
  auto& alike = by_hash_[hash_content(bytes.substr(bytes.size() - std::min(bytes.size(), sample)), head)];
  for (const size_t number : alike) {
    const Bytes& known = contents_[number];
    if (known.size() == bytes.size() && known.data() == bytes.data()) return number;
    const bool is_equal = known.view() == bytes;
    note_reading(2 * bytes.size());
    if (is_equal) return number;
  }
  contents_.push_back(content);
  return alike.emplace_back(contents_.size() - 1);
}

}  // namespace ingot
