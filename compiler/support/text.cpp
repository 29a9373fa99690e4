#include "compiler/support/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace ingot {
namespace {

// The length of the printable character that `text` starts with, or 0.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<uint8_t>(text[i]) : 0; };
  if (byte(0) < 0x80) return byte(0) >= ' ' && byte(0) != 0x7f ? 1 : 0;
  const size_t length = std::countl_one(static_cast<uint8_t>(text[0]));
  if (length < 2 || length > 4) return 0;
  uint32_t code = byte(0) & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3f);
  }
  constexpr std::array<uint32_t, 5> lowest{0, 0, 0xa0, 0x800, 0x10000};
  const bool reorders_text = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < lowest.at(length) || code > 0x10ffff || is_surrogate || reorders_text ? 0 : length;
}

std::string replace_controls(std::string_view text, bool keeps_lines) {
  std::string result;
  while (!text.empty()) {
    const size_t length = keeps_lines && text[0] == '\n' ? 1 : character_length(text);
    result += length == 0 ? "?" : text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

}  // namespace

std::string without_controls(std::string_view text) { return replace_controls(text, false); }
std::string lines_without_controls(std::string_view text) { return replace_controls(text, true); }

std::string printable(std::string_view text) {
  std::string result = without_controls(text);
  for (size_t at = result.find("{}"); at != std::string::npos; at = result.find("{}", at))
    result.insert(at + 1, " ");
  return result;
}

int json_depth(std::string_view text) {
  int64_t depth = 0;
  int64_t deepest = 0;
  for (size_t i = 0; i < text.size() && deepest < INT32_MAX; ++i) {
    if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (text[i] == '[' || text[i] == '{') {
      deepest = std::max(deepest, ++depth);
    } else if (text[i] == ']' || text[i] == '}') {
      --depth;
    }
  }
  return static_cast<int>(deepest);
}

}  // namespace ingot
