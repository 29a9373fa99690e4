// The two kinds of failure: the user's (a bad model, file or option) and ours.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace ingot {

// Something that the user can put right. The command line exits with status 1.
class UserError : public std::runtime_error {
 public:
  template <class... Args>
  explicit UserError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

// A bug of ours. The command line exits with status 70.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

[[noreturn]] void fail_internally(const char* what, const char* file, int line);

}  // namespace ingot

// States an invariant. It is never compiled out, and no model may be able to trip it.
#define INGOT_ASSERT(condition) \
  ((condition) ? void() : ::ingot::fail_internally(#condition, __FILE_NAME__, __LINE__))
#define INGOT_UNREACHABLE() ::ingot::fail_internally("unreachable code", __FILE_NAME__, __LINE__)
