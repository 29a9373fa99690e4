// Read-only bytes that keep their owner (a mapped file, a vector) alive.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace ingot {

class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, std::string_view view) : owner_(std::move(owner)), view_(view) {}
  explicit Bytes(std::string content) {
    auto owned = std::make_shared<const std::string>(std::move(content));
    view_ = *owned;
    owner_ = std::move(owned);
  }

  const char* data() const { return view_.data(); }
  size_t size() const { return view_.size(); }
  std::string_view view() const { return view_; }
  template <class Numbers>
  static Bytes of(const Numbers& numbers) {
    return Bytes(
        std::string(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof numbers[0]));
  }

  Bytes slice(size_t offset, size_t count) const { return {owner_, view_.substr(offset, count)}; }

 private:
  std::shared_ptr<const void> owner_;
  std::string_view view_;
};

inline bool is_all_zero(const Bytes& bytes) {
  return bytes.view().find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace ingot
