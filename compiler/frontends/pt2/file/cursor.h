// Reads binary data from front to back, and never past its end.
#pragma once

#include <cstdint>
#include <string_view>

#include "compiler/support/error.h"

namespace ingot::pt2 {

class Cursor {
 public:
  // `what` names the data in errors.
  Cursor(std::string_view data, const char* what, uint64_t position = 0) : rest_(data), what_(what) {
    take(position);
  }

  std::string_view rest() const { return rest_; }

  std::string_view take(uint64_t count) {
    if (count > rest_.size()) throw UserError("the file is damaged: {} ends too early", what_);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  // A little-endian number.
  template <class T>
  T read() {
    T value{};
    take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

 private:
  std::string_view rest_;
  const char* what_;
};

}  // namespace ingot::pt2
