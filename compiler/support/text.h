// Text that comes from someone else's file.
#pragma once

#include <string>
#include <string_view>

namespace ingot {

// `text` with a question mark for each character that a terminal would act on, and each byte that is not
// UTF-8.
std::string without_controls(std::string_view text);
std::string lines_without_controls(std::string_view text);  // It keeps the line breaks.

// Likewise, and with "{ }" for "{}", which in a Message would take a value.
std::string printable(std::string_view text);

// How deeply a JSON text nests, for readers that follow it by recursion. It need not be valid.
int json_depth(std::string_view text);

}  // namespace ingot
