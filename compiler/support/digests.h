// Digests that are stored in libraries, and so must stay the same in every release.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace ingot {

// In hexadecimal, as sha256sum prints it.
std::string sha256_of(std::string_view content);

// XXH3's 128 bits. It finds damage as fast as memory is read, but not forgery.
class Checksum {
 public:
  using Value = std::array<uint8_t, 16>;

  Checksum();
  void add(std::string_view content);
  void add_zeros(uint64_t count);
  Value value() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ingot
