// Zip archives, zip64 included. Stored entries are slices of the file, not copies.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/support/bytes.h"

namespace ingot::pt2 {

class Zip {
 public:
  explicit Zip(const Bytes& file);
  // All entries together may hold `allowance` bytes.
  Zip(Bytes file, uint64_t allowance);

  std::vector<std::string> names() const;
  bool has(std::string_view name) const { return entries_.contains(name); }

  // The outermost folder ("" or "a/b/") that has an entry called `name`.
  std::optional<std::string> folder_with(std::string_view name) const;

  // An entry's content, once its checksum is verified. Reading it again gives the same bytes, for free.
  Bytes read(std::string_view name);

 private:
  struct Entry {
    uint16_t flags = 0;
    uint16_t method = 0;
    uint32_t checksum = 0;
    uint64_t stored_size = 0;
    uint64_t size = 0;
    uint64_t header_offset = 0;
    std::optional<Bytes> content;
  };

  static void read_wide_fields(std::string_view extras, Entry& entry);
  Bytes extract(std::string_view name, const Entry& entry);

  Bytes file_;
  std::map<std::string, Entry, std::less<>> entries_;
  uint64_t allowance_;  // How many more bytes may be extracted.
};

}  // namespace ingot::pt2
