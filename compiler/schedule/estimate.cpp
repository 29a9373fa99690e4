#include "compiler/schedule/estimate.h"

#include <algorithm>
#include <cmath>

namespace ingot {
namespace {

constexpr double unknown_size = 64;

double estimate_within(Expr value, Expr stepped, int& budget) {
  if (const auto known = value.as_float()) return *known;
  if (--budget < 0 || is_float(value.dtype())) return unknown_size;
  const auto part = [&](size_t position) {
    return estimate_within(value.operand(position), stepped, budget);
  };
  switch (value.op()) {
    case Op::axis: return same(value, stepped) ? 1 : 0;
    case Op::add:
    case Op::mul: {
      double result = part(0);
      for (size_t i = 1; i < value.operands().size(); ++i) {
        result = value.op() == Op::add ? result + part(i) : result * part(i);
      }
      return result;
    }
    // Without rounding, a subscript that moves slowly still shows that it moves.
    case Op::floor_div: return part(0) / std::max(part(1), 1.0);
    case Op::mod: return std::fmod(part(0), std::max(part(1), 1.0));
    case Op::min: return std::min(part(0), part(1));
    case Op::max: return std::max(part(0), part(1));
    case Op::select: return std::max(part(1), part(2));
    case Op::cast:
      // A position that is looked up or computed for each step of one axis, as in resizing, follows that
      // axis.
      if (!stepped.is_null() && value.dtype() == DType::index && value.has_axis()) {
        if (const Exprs axes = collect(value, Op::axis); axes.size() == 1)
          return same(axes[0], stepped) ? 1 : 0;
      }
      return part(0);
    default:
      if (value.op() == Op::symbol && !value.example().is_null()) return estimate(value.example());
      return std::clamp(unknown_size, static_cast<double>(value.range().low),
                        static_cast<double>(value.range().high));
  }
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
    default: return value.op() > Op::sqrt && value.op() != Op::copysign ? 14 : 1;
  }
}

}  // namespace

double estimate(Expr value, Expr stepped) {
  int budget = 1000;  // Shared subexpressions are walked once for each use.
  return estimate_within(value, stepped, budget);
}

double estimate_product(std::span<const Expr> sizes) {
  double count = 1;
  for (const Expr size : sizes) count *= std::max(estimate(size), 1.0);
  return count;
}

double estimate_stride(Expr offset, Expr axis) {
  return axis.is_constant() ? 0 : std::abs(estimate(offset, axis) - estimate(offset, 0));
}

int cost_of(Expr value) {
  int cost = 0;
  visit(value, [&](Expr part) { cost += cost_of_operation(part); });
  return cost;
}

}  // namespace ingot
