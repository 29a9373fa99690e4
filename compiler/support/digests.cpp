#include "compiler/support/digests.h"

// The newer interface would link all of the library, and read its configuration files.
#define OPENSSL_SUPPRESS_DEPRECATED
#include <fmt/format.h>
#include <openssl/sha.h>

#include <algorithm>
#include <bit>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "compiler/support/files.h"

namespace ingot {
namespace {

constexpr size_t piece_bytes = size_t{1} << 20;

// So that a mapped file is not held whole.
void read_in_pieces(std::string_view content, auto read) {
  for (size_t start = 0; start < content.size(); start += piece_bytes) {
    const std::string_view piece = content.substr(start, piece_bytes);
    read(piece);
    note_reading(piece.size());
  }
}

}  // namespace

std::string sha256_of(std::string_view content) {
  SHA256_CTX state;
  SHA256_Init(&state);
  read_in_pieces(content, [&](std::string_view piece) { SHA256_Update(&state, piece.data(), piece.size()); });
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  SHA256_Final(digest.data(), &state);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

struct Checksum::State : XXH3_state_t {};

Checksum::Checksum() : state_(std::make_shared<State>()) { XXH3_128bits_reset(state_.get()); }

void Checksum::add(std::string_view content) {
  read_in_pieces(content, [&](std::string_view piece) {
    XXH3_128bits_update(state_.get(), piece.data(), piece.size());
  });
}

void Checksum::add_zeros(uint64_t count) {
  const std::string zeros(std::min<uint64_t>(count, piece_bytes), '\0');
  for (uint64_t done = 0; done < count; done += zeros.size())
    add(std::string_view(zeros).substr(0, count - done));
}

Checksum::Value Checksum::value() const {
  XXH128_canonical_t bytes;
  XXH128_canonicalFromHash(&bytes, XXH3_128bits_digest(state_.get()));
  return std::bit_cast<Value>(bytes);
}

}  // namespace ingot
