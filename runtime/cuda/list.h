// A growing array of plain data, since the runtime links no C++ library.
#pragma once

#include <cstdlib>
#include <cstring>

#include "kernels/types.h"

namespace ingot::cuda {

template <class T>
class List {
 public:
  List() = default;
  List(const List&) = delete;
  List& operator=(const List&) = delete;
  ~List() { free(static_cast<void*>(items_)); }

  // False if there is no memory.
  [[nodiscard]] bool append(const T* items, i64 count) {
    if (count == 0) return true;
    if (size_ + count > capacity_) {
      const i64 capacity = 2 * (size_ + count);
      void* grown = realloc(static_cast<void*>(items_), capacity * item_bytes);
      if (grown == nullptr) return false;
      items_ = static_cast<T*>(grown);
      capacity_ = capacity;
    }
    memcpy(static_cast<void*>(items_ + size_), static_cast<const void*>(items), count * item_bytes);
    size_ += count;
    return true;
  }
  [[nodiscard]] bool append(const T& item) { return append(&item, 1); }
  void clear() { size_ = 0; }

  i64 size() const { return size_; }
  T& operator[](i64 index) const { return items_[index]; }
  T* begin() const { return items_; }
  T* end() const { return items_ + size_; }

 private:
  static constexpr i64 item_bytes = sizeof(T);  // NOLINT(bugprone-sizeof-expression): items may be pointers.

  T* items_ = nullptr;
  i64 size_ = 0;
  i64 capacity_ = 0;
};

}  // namespace ingot::cuda
