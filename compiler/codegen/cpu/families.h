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

// Numbers in vectors stay, and so do whole numbers below `smallest`, which let short loops unroll.
Pattern pattern_of(const std::string& source, int64_t smallest);

struct Family {
  std::string source;
  std::vector<std::vector<std::string>> extra_slots;  // For each member, the initialisers of its rt::Slots.
};

// The members have the same key. The extra slots follow `argument_count` others.
Family merge(const std::vector<const Pattern*>& members, size_t argument_count);

}  // namespace ingot::codegen
