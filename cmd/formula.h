// The formulas of sizes in a signature.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace ingot::cmd {

using Sizes = std::map<std::string, int64_t, std::less<>>;

// Nothing if it needs other names than those of `sizes`, or is not integer arithmetic. -1 if it overflows.
std::optional<int64_t> evaluate(std::string_view formula, const Sizes& sizes);

}  // namespace ingot::cmd
