// Reads and extends 64-bit ELF files as data, without running any of their code.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "compiler/support/bytes.h"

namespace ingot::toolchain {

constexpr uint64_t huge_page_size = 2 << 20;

bool is_elf(std::string_view file);

// The content of the section `name`, or nothing if there is none. A file that is not such a file, or is
// damaged or cut short, is a UserError that mentions `path`.
std::optional<Bytes> read_section(const Bytes& file, std::string_view name, const std::string& path);

constexpr std::string_view weights_section = ".ingot.weights";

// The section that holds nothing but `ingot_weights`.
constexpr std::string_view weights_location_section = ".ingot.weights_location";

struct FileRange {
  uint64_t offset;
  uint64_t size;
};

// Edits a freshly linked library so that it maps `size` more bytes of its file, read-only, and finds them
// through `ingot_weights`. Returns the part of the file that the caller must write: they, the seal and
// the checksums.
FileRange add_weights_segment(std::string& library, uint64_t size);

}  // namespace ingot::toolchain
