// The outcome of one function of the ABI: a status and its message.
#pragma once

#include "runtime/include/ingot.h"
#include "runtime/program.h"

namespace ingot::rt {

class Report {
 public:
  void clear() {
    status_ = INGOT_OK;
    length_ = 0;
    text_[0] = '\0';
  }

  // The first failure stands, from whichever thread. Both return false, for the caller to pass on.
  __attribute__((format(printf, 3, 4), cold)) bool fail(IngotStatus status, const char* format, ...);
  __attribute__((cold)) bool refuse(const char* text, const Shown* values, int count);

  // These continue the message.
  __attribute__((format(printf, 2, 3))) void append(const char* format, ...);
  void append_shape(const i64* sizes, int rank);

  IngotStatus status() const { return __atomic_load_n(&status_, __ATOMIC_RELAXED); }
  const char* text() const { return text_; }

  // Hands the outcome to a caller that has no context to ask.
  IngotStatus copy_to(char* message, size_t capacity) const;

 private:
  bool claim(IngotStatus status);
  void append_list(const char* format, __builtin_va_list arguments);
  void append_number(const Shown& value);

  IngotStatus status_ = INGOT_OK;
  size_t length_ = 0;
  char text_[2048] = {};
};

// Reads a size-prefixed struct of a host that may be older or newer than this library.
bool read_sized(const void* given, void* copy, size_t size, const char* name, Report& report);

}  // namespace ingot::rt
