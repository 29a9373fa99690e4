#include "compiler/targets/cpu/families.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace ingot::codegen {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_in_word(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

size_t end_of_number(std::string_view source, size_t position) {
  const auto is_exponent_sign = [&] {
    return source[position - 1] == 'e' && (source[position] == '+' || source[position] == '-');
  };
  while (position < source.size() &&
         (is_in_word(source[position]) || source[position] == '.' || is_exponent_sign()))
    ++position;
  return position;
}

bool is_whole(std::string_view number) { return number.ends_with('L'); }

// The printer writes an i64 as 12L and floats as 1.5F or 1e+20. Any other number is part of the code's form.
bool may_be_argument(std::string_view number, int64_t smallest) {
  if (number.find_first_of("xU") != std::string_view::npos) return false;
  if (!is_whole(number)) return number.find_first_of(".e") != std::string_view::npos;
  int64_t value = 0;
  std::from_chars(number.data(), number.data() + number.size(), value);
  return value >= smallest;
}

}  // namespace

std::string Pattern::key() const {
  std::string text = pieces[0];
  for (size_t i = 0; i < numbers.size(); ++i) {
    text.append(is_whole(numbers[i])        ? "$i64"
                : numbers[i].ends_with('F') ? "$f32"
                                            : "$f64")
        .append(pieces[i + 1]);
  }
  return text;
}

Pattern pattern_of(const std::string& source, Numbers taken) {
  const int64_t smallest = taken == Numbers::large ? 8 : 0;
  Pattern pattern{{""}, {}};
  for (size_t position = 0; position < source.size();) {
    std::string& piece = pattern.pieces.back();
    if (!is_digit(source[position]) || (position > 0 && is_in_word(source[position - 1]))) {
      piece += source[position++];
      continue;
    }
    const std::string number = source.substr(position, end_of_number(source, position + 1) - position);
    position += number.size();
    const bool is_in_vector = piece.ends_with("splat(") || piece.ends_with("splat((-");
    if ((is_in_vector && taken != Numbers::all) || !may_be_argument(number, smallest)) {
      piece += number;
    } else {
      pattern.numbers.push_back(number);
      pattern.pieces.emplace_back();
    }
  }
  return pattern;
}

Family merge(const std::vector<const Pattern*>& members, size_t argument_count) {
  const Pattern& first = *members.at(0);
  Family family{first.pieces[0], std::vector<std::vector<std::string>>(members.size())};
  std::vector<std::vector<std::string>> slots;  // Each slot's number for each member.
  for (size_t i = 0; i < first.numbers.size(); ++i) {
    std::vector<std::string> numbers;
    for (const Pattern* member : members) numbers.push_back(member->numbers[i]);
    const std::string& number = first.numbers[i];
    if (std::ranges::count(numbers, number) == std::ssize(numbers)) {
      family.source += number;
    } else {
      const auto slot = static_cast<size_t>(std::ranges::find(slots, numbers) - slots.begin());
      const char* member = is_whole(number) ? "integer" : "real";
      if (slot == slots.size()) {
        for (size_t m = 0; m < members.size(); ++m)
          family.extra_slots[m].push_back(fmt::format("{{.{} = {}}}", member, numbers[m]));
        slots.push_back(numbers);
      }
      const std::string value = fmt::format("arguments[{}].{}", argument_count + slot, member);
      family.source += number.ends_with('F') ? fmt::format("f32({})", value) : value;
    }
    family.source += first.pieces[i + 1];
  }
  return family;
}

}  // namespace ingot::codegen
