#include "cmd/formula.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace ingot::cmd {
namespace {

class Evaluator {
 public:
  Evaluator(std::string_view formula, const Sizes& sizes) : rest_(formula), sizes_(sizes) {}

  std::optional<int64_t> run() {
    const Wide value = sum();
    if (is_unknown_ || !rest_.empty()) return std::nullopt;
    return overflows_ ? -1 : static_cast<int64_t>(value);
  }

 private:
  using Wide = __int128;

  bool take(std::string_view text) {
    const bool is_there = !is_unknown_ && rest_.starts_with(text);
    if (is_there) rest_.remove_prefix(text.size());
    return is_there;
  }

  Wide give_up() {
    is_unknown_ = true;
    return 0;
  }

  Wide checked(Wide value) {
    overflows_ |= value != static_cast<int64_t>(value);
    return overflows_ ? 1 : value;
  }

  Wide sum() {
    constexpr int deepest = 200;
    if (++depth_ > deepest) return give_up();
    Wide value = term();
    for (bool adds = false; (adds = take(" + ")) || take(" - ");)
      value = checked(value + (adds ? term() : -term()));
    --depth_;
    return value;
  }

  Wide term() {
    Wide value = take("-") ? -atom() : atom();
    while (true) {
      if (take("*")) {
        value = checked(value * atom());
      } else if (const bool divides = take("//"); divides || take(" % ")) {
        const Wide divisor = atom();
        if (divisor == 0) return give_up();
        const Wide remainder = (value % divisor + divisor) % divisor;
        value = divides ? (value - remainder) / divisor : remainder;
      } else {
        return value;
      }
    }
  }

  // A name may hold anything, even a formula in parentheses, so the longest that fits is tried first.
  std::optional<int64_t> take_name() {
    const Sizes::value_type* longest = nullptr;
    for (const auto& size : sizes_) {
      const std::string& name = size.first;
      const bool goes_on =
          name.size() < rest_.size() && std::isalnum(static_cast<uint8_t>(rest_[name.size()])) != 0;
      if (rest_.starts_with(name) && !goes_on && (longest == nullptr || name.size() > longest->first.size()))
        longest = &size;
    }
    if (longest == nullptr || !take(longest->first)) return std::nullopt;
    return longest->second;
  }

  Wide atom() {
    if (const auto size = take_name()) return *size;
    const bool is_least = take("min(");
    if (is_least || take("max(") || take("(")) {
      Wide value = sum();
      while (take(", ")) value = is_least ? std::min(value, sum()) : std::max(value, sum());
      return take(")") ? value : give_up();
    }
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    rest_.remove_prefix(end - rest_.data());
    return error == std::errc() ? value : give_up();
  }

  std::string_view rest_;
  const Sizes& sizes_;
  int depth_ = 0;
  bool is_unknown_ = false, overflows_ = false;
};

}  // namespace

std::optional<int64_t> evaluate(std::string_view formula, const Sizes& sizes) {
  return Evaluator(formula, sizes).run();
}

}  // namespace ingot::cmd
