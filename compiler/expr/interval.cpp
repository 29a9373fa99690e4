#include "compiler/expr/interval.h"

#include <algorithm>

namespace ingot {
namespace {

using Wide = __int128;

struct WideInterval {
  Wide low, high;
};

WideInterval widen(Interval range) { return {range.low, range.high}; }

Interval saturate(WideInterval range) {
  const auto narrow = [](Wide value) {
    return static_cast<int64_t>(std::clamp<Wide>(value, Interval::lowest, Interval::highest));
  };
  return {narrow(range.low), narrow(range.high)};
}

bool fits(WideInterval range, DType type) {
  return range_of(type).low <= range.low && range.high <= range_of(type).high;
}

template <class Function>
WideInterval over_corners(WideInterval a, WideInterval b, Function function) {
  const auto [low, high] = std::minmax<Wide>(
      {function(a.low, b.low), function(a.low, b.high), function(a.high, b.low), function(a.high, b.high)});
  return {low, high};
}

WideInterval quotient(WideInterval a, WideInterval b) {
  // A zero divisor is guarded against, so its result need not be covered.
  if (b.low == 0 && b.high > 0) b.low = 1;
  if (b.low <= 0 && b.high >= 0) {
    const Wide most = std::max(-a.low, a.high);
    return {-most, most};
  }
  return over_corners(a, b,
                      [](Wide x, Wide y) { return x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0); });
}

WideInterval remainder(WideInterval a, WideInterval b) {
  const Wide high = std::max<Wide>(b.high - 1, 0);
  return {std::min<Wide>(b.low + 1, 0), a.low >= 0 && b.low >= 0 ? std::min(high, a.high) : high};
}

std::optional<WideInterval> exact_range(Op op, std::span<const Expr> operands) {
  const WideInterval a = widen(operands.front().range());
  const WideInterval b = widen(operands.back().range());
  switch (op) {
    case Op::add: return WideInterval{a.low + b.low, a.high + b.high};
    case Op::sub: return WideInterval{a.low - b.high, a.high - b.low};
    case Op::neg: return WideInterval{-a.high, -a.low};
    case Op::mul: return over_corners(a, b, std::multiplies<>());
    case Op::floor_div: return quotient(a, b);
    case Op::mod: return remainder(a, b);
    case Op::min: return WideInterval{std::min(a.low, b.low), std::min(a.high, b.high)};
    case Op::max: return WideInterval{std::max(a.low, b.low), std::max(a.high, b.high)};
    case Op::bit_and:
      if (a.low < 0 && b.low < 0) return std::nullopt;
      return WideInterval{0, std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
    case Op::shift_right:
      if (a.low < 0 || b.low < 0 || b.high >= bit_width(operands[0].dtype()) ||
          bit_width(operands[0].dtype()) == 64)
        return std::nullopt;
      return WideInterval{0, a.high >> static_cast<int>(b.low)};
    case Op::select: {
      const WideInterval chosen = widen(operands[1].range());
      return WideInterval{std::min(chosen.low, b.low), std::max(chosen.high, b.high)};
    }
    case Op::cast:
      if (is_float(operands[0].dtype()) || operands[0].dtype() == DType::u64) return std::nullopt;
      return a;
    default: return std::nullopt;
  }
}

}  // namespace

Interval operator+(Interval a, Interval b) { return saturate({Wide{a.low} + b.low, Wide{a.high} + b.high}); }
Interval operator*(Interval a, Interval b) {
  return saturate(over_corners(widen(a), widen(b), std::multiplies<>()));
}

Interval range_of(DType type) {
  if (type == DType::boolean) return {0, 1};
  if (is_float(type) || byte_size(type) == 8) return {};
  const int64_t count = int64_t{1} << (8 * byte_size(type));
  return is_unsigned(type) ? Interval{0, count - 1} : Interval{-count / 2, count / 2 - 1};
}

Interval range_of(Op op, DType type, std::span<const Expr> operands) {
  if (!is_integer(type) || type == DType::u64) return range_of(type);
  if (type == DType::index && (op == Op::add || op == Op::mul)) {
    Interval range = operands[0].range();
    for (const Expr next : operands.subspan(1))
      range = op == Op::add ? range + next.range() : range * next.range();
    return range;
  }
  const auto exact = exact_range(op, operands);
  return exact && (type == DType::index || fits(*exact, type)) ? saturate(*exact) : range_of(type);
}

bool never_wraps(Op op, std::span<const Expr> operands) {
  const auto exact = exact_range(op, operands);
  return exact && fits(*exact, operands[0].dtype());
}

}  // namespace ingot
