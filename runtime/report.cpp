#include "runtime/report.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace ingot::rt {

bool Report::claim(IngotStatus status) {
  IngotStatus expected = INGOT_OK;
  return __atomic_compare_exchange_n(&status_, &expected, status, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

void Report::append_list(const char* format, va_list arguments) {
  const size_t room = sizeof text_ - length_;
  const int wanted = vsnprintf(text_ + length_, room, format, arguments);
  if (wanted <= 0) return;
  // Names come from files, and hosts print messages.
  for (const size_t end = length_ + (static_cast<size_t>(wanted) < room ? wanted : room - 1); length_ < end;
       ++length_) {
    if (static_cast<u8>(text_[length_]) < ' ' && text_[length_] != '\n') text_[length_] = '?';
  }
}

bool Report::fail(IngotStatus status, const char* format, ...) {
  if (!claim(status)) return false;
  va_list arguments;
  va_start(arguments, format);
  append_list(format, arguments);
  va_end(arguments);
  return false;
}

void Report::append(const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_list(format, arguments);
  va_end(arguments);
}

void Report::append_number(const Shown& value) {
  if (!value.is_real) {
    append("%ld", value.integer);
    return;
  }
  char digits[32];
  for (int precision = 15; precision <= 17; ++precision) {  // The shortest that reads back exactly.
    snprintf(digits, sizeof digits, "%.*g", precision, value.real);
    if (strtod(digits, nullptr) == value.real) break;
  }
  append("%s", digits);
}

bool Report::refuse(const char* text, const Shown* values, int count) {
  if (!claim(INGOT_REFUSED)) return false;
  for (int used = 0; *text != '\0'; ++text) {
    if (text[0] == '{' && text[1] == '}' && used < count) {
      append_number(values[used++]);
      ++text;
    } else {
      append("%c", *text);
    }
  }
  return false;
}

void Report::append_shape(const i64* sizes, int rank) {
  append("[");
  for (int axis = 0; axis < rank; ++axis) append("%s%ld", axis == 0 ? "" : ", ", sizes[axis]);
  append("]");
}

IngotStatus Report::copy_to(char* message, size_t capacity) const {
  if (message != nullptr && capacity > 0) snprintf(message, capacity, "%s", text_);
  return status_;
}

bool read_sized(const void* given, void* copy, size_t size, const char* name, Report& report) {
  constexpr size_t largest_plausible = 4096;
  memset(copy, 0, size);
  if (given == nullptr) return true;
  const size_t given_size = *static_cast<const size_t*>(given);
  if (given_size < sizeof(size_t) || given_size > largest_plausible || given_size % sizeof(size_t) != 0) {
    return report.fail(INGOT_REFUSED, "%s.size is %zu: set it to sizeof(%s)", name, given_size, name);
  }
  for (size_t offset = size; offset < given_size; ++offset) {
    if (static_cast<const char*>(given)[offset] != 0) {
      return report.fail(INGOT_REFUSED, "%s sets a field that this library is too old to know", name);
    }
  }
  memcpy(copy, given, given_size < size ? given_size : size);
  return true;
}

}  // namespace ingot::rt
