// Routines whose source differs only in some numbers, such as a network's layers of different widths, compile
// once. The numbers that differ become further arguments.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ingot::codegen {

// Source with the numbers that may be arguments taken out: they lie between the pieces.
struct Pattern {
  std::vector<std::string> pieces;
  std::vector<std::string> numbers;

  std::string key() const;  // Equal for the members of one family.
};

enum class Numbers : uint8_t {
  large,    // Those that would neither let a short loop unroll nor be part of a vector.
  scalars,  // Those that are not part of a vector.
  all,
};
Pattern pattern_of(const std::string& source, Numbers taken);

struct Family {
  std::string source;
  std::vector<std::vector<std::string>> extra_slots;  // For each member, the initialisers of its rt::Slots.
};

// The members have the same key. The extra slots follow `argument_count` others.
Family merge(const std::vector<const Pattern*>& members, size_t argument_count);

}  // namespace ingot::codegen
