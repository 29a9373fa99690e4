#include "compiler/schedule/estimate.h"

#include <algorithm>
#include <cmath>

namespace ingot {
namespace {

constexpr double unknown_size = 64;

class Estimator {
 public:
  Estimator() = default;
  Estimator(Expr axis, double position) : axis_(axis), position_(position) {}

  double operator()(Expr value) {
    if (const auto known = value.as_float()) return *known;
    if (--budget_ < 0 || is_float(value.dtype())) return unknown_size;
    const auto part = [&](size_t position) { return (*this)(value.operand(position)); };
    switch (value.op()) {
      case Op::axis: return same(value, axis_) ? position_ : 0;
      case Op::add: return total(value.operands());
      case Op::sub: return part(0) - part(1);
      case Op::mul: {
        double result = 1;
        for (const Expr factor : value.operands()) result *= (*this)(factor);
        return result;
      }
      // Without rounding, a subscript that moves slowly still shows that it moves.
      case Op::floor_div: return part(0) / std::max(part(1), 1.0);
      case Op::mod: return std::fmod(part(0), std::max(part(1), 1.0));
      case Op::min: return std::min(part(0), part(1));
      case Op::max: return std::max(part(0), part(1));
      case Op::select: return std::max(part(1), part(2));
      case Op::cast: return part(0);
      // A loaded subscript is taken to move with its own place.
      case Op::load: return axis_.is_null() ? unknown_size : total(value.subscripts());
      default:
        if (value.op() == Op::symbol && !value.example().is_null()) return estimate(value.example());
        return std::clamp(unknown_size, static_cast<double>(value.range().low),
                          static_cast<double>(value.range().high));
    }
  }

 private:
  double total(std::span<const Expr> terms) {
    double result = 0;
    for (const Expr term : terms) result += (*this)(term);
    return result;
  }

  Expr axis_;
  double position_ = 0;
  int budget_ = 1000;  // Shared subexpressions are walked once for each use.
};

}  // namespace

double estimate(Expr value) { return Estimator()(value); }

double estimate_product(std::span<const Expr> sizes) {
  double count = 1;
  for (const Expr size : sizes) count *= std::max(estimate(size), 1.0);
  return count;
}

double estimate_stride(Expr offset, Expr axis) {
  if (axis.is_constant()) return 0;
  const auto step_from = [&](double position) {
    return std::abs(Estimator(axis, position + 1)(offset) - Estimator(axis, position)(offset));
  };
  // Padding may hold a subscript still at the edge.
  const double at_edge = step_from(0);
  return at_edge > 0 ? at_edge : step_from(std::floor(estimate(axis.extent()) / 2));
}

int cost_of_operation(Expr value) {
  if (value.dtype() == DType::index || value.op() <= Op::axis) return 0;
  switch (value.op()) {
    case Op::div:
    case Op::sqrt: return 4;
    case Op::rem:
    case Op::floor_div:
    case Op::mod:
    case Op::pow: return 30;
    case Op::gcd: return 300;
    default: return value.op() > Op::sqrt && value.op() != Op::copysign ? 14 : 1;
  }
}

int cost_of(Expr value) {
  int cost = 0;
  visit(value, [&](Expr part) { cost += cost_of_operation(part); });
  return cost;
}

}  // namespace ingot
