// Building operations: type checks and the simplifications that hold for data.
#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/expr/index_algebra.h"
#include "compiler/expr/interval.h"
#include "compiler/expr/node.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

bool is_comparison(Op op) { return op >= Op::eq && op <= Op::le; }

bool accepts(Op op, DType type) {
  if (op >= Op::floor || op == Op::pow) return is_float(type);
  if (op == Op::floor_div || op == Op::mod || (op >= Op::bit_and && op <= Op::gcd)) return !is_float(type);
  return true;
}

// Whether every value of `from` survives a cast to `to`.
bool is_lossless(DType from, DType to) {
  if (from == DType::boolean) return true;
  if (is_float(from)) return is_float(to) && !is_narrow_float(to) && byte_size(to) > byte_size(from);
  if (!is_integer(to) || from == DType::u64 || to == DType::u64) return false;
  return range_of(to).low <= range_of(from).low && range_of(from).high <= range_of(to).high;
}

// An int64 that came from sizes or subscripts, such as an element of `arange`.
bool is_index_in_disguise(Expr value) {
  return value.dtype() == DType::i64 &&
         (value.is_constant() || (value.op() == Op::cast && value.operand(0).dtype() == DType::index));
}

bool means_the_same_on_indices(Op op, std::span<const Expr> operands) {
  if (!std::ranges::all_of(operands, is_index_in_disguise)) return false;
  const auto is_modest = [](Expr value) {
    return !value.is_constant() || std::abs(*value.as_float()) < 0x1p40;
  };
  if (!std::ranges::all_of(operands, is_modest)) return false;
  if (may_wrap(op)) return never_wraps(op, operands);
  if (op == Op::floor_div || op == Op::mod) return operands[1].range().low > 0;
  // Comparing moves terms from side to side, which must not overflow.
  const auto is_safe = [](Expr value) {
    return value.range().low > -(int64_t{1} << 60) && !value.has_load();
  };
  return (is_comparison(op) || op == Op::min || op == Op::max) && std::ranges::all_of(operands, is_safe);
}

// Applies `op` in `working` and returns to the operands' type.
Expr apply_in(DType working, Op op, std::span<const Expr> operands) {
  Exprs converted;
  for (const Expr operand : operands) converted.push_back(cast(operand, working));
  const Expr result = apply(op, converted);
  return is_comparison(op) ? result : cast(result, operands[0].dtype());
}

Expr negate(Expr a) {
  if (a.op() == Op::bit_not) return a.operand(0);
  if (a.op() == Op::eq || a.op() == Op::ne) {
    return make(a.op() == Op::eq ? Op::ne : Op::eq, DType::boolean, {a.operand(0), a.operand(1)});
  }
  if (is_comparison(a.op()) && !is_float(a.operand(0).dtype())) {
    return apply(a.op() == Op::lt ? Op::le : Op::lt, {a.operand(1), a.operand(0)});
  }
  return make(Op::bit_not, DType::boolean, {a});
}

// `op` is bit_and or bit_or.
Expr connect(Op op, Expr a, Expr b) {
  const int neutral = op == Op::bit_and ? 1 : 0;
  if (a.is_constant()) return a.is(neutral) ? b : a;
  if (b.is_constant()) return b.is(neutral) ? a : b;
  const auto holds = [op](Expr whole, Expr part) {
    return same(whole, part) ||
           (whole.op() == op && (same(whole.operand(0), part) || same(whole.operand(1), part)));
  };
  if (holds(a, b)) return a;
  if (holds(b, a)) return b;
  return make(op, DType::boolean, {a, b});
}

Expr apply_to_booleans(Op op, Expr a, Expr b) {
  switch (op) {
    case Op::mul:
    case Op::min:
    case Op::bit_and: return connect(Op::bit_and, a, b);
    case Op::add:
    case Op::max:
    case Op::bit_or: return connect(Op::bit_or, a, b);
    case Op::bit_not: return negate(a);
    case Op::abs: return a;
    case Op::lt: return !a && b;
    case Op::le: return !a || b;
    case Op::eq: return !(a ^ b);
    case Op::ne:
    case Op::bit_xor:
      if (same(a, b)) return boolean(false);
      if (a.is_constant()) std::swap(a, b);
      if (b.is_constant()) return b.is_true() ? !a : a;
      return make(Op::bit_xor, DType::boolean, {a, b});
    default: throw UserError("'{}' is not defined for booleans", name_of(op));
  }
}

Expr simplify_integers(Op op, Expr a, Expr b) {
  const bool is_ordered = a.dtype() != DType::u64;
  const bool is_at_most = same(a, b) || (is_ordered && a.range().high <= b.range().low);
  const bool is_at_least = same(a, b) || (is_ordered && a.range().low >= b.range().high);
  const bool is_less = is_ordered && a.range().high < b.range().low;
  const bool is_greater = is_ordered && a.range().low > b.range().high;
  switch (op) {
    case Op::add: return a.is(0) ? b : b.is(0) ? a : Expr();
    case Op::sub: return b.is(0) ? a : Expr();
    case Op::bit_xor:
      if (b.is_constant() && a.op() == Op::bit_xor && a.operand(1).is_constant())
        return a.operand(0) ^ (a.operand(1) ^ b);
      return b.is(0) ? a : Expr();
    case Op::mul: return a.is(1) ? b : b.is(1) ? a : Expr();
    case Op::div:
    case Op::floor_div: return b.is(1) ? a : Expr();
    case Op::min: return is_at_most ? a : is_at_least ? b : Expr();
    case Op::max: return is_at_most ? b : is_at_least ? a : Expr();
    case Op::eq:
    case Op::ne: return same(a, b) || is_less || is_greater ? boolean(same(a, b) == (op == Op::eq)) : Expr();
    case Op::lt: return is_less || is_at_least ? boolean(is_less) : Expr();
    case Op::le: return is_at_most || is_greater ? boolean(is_at_most) : Expr();
    default: return {};
  }
}

// Only what is exact for every value, signed zeros and NaN included.
Expr simplify_floats(Op op, Expr a, Expr b) {
  const auto is_one = [](Expr value) { return value.as_float() == 1.0; };
  if (op == Op::mul && (is_one(a) || is_one(b))) return is_one(a) ? b : a;
  if (op == Op::sub && same(b, real(0, b.dtype()))) return a;
  if (op == Op::neg && a.op() == Op::neg) return a.operand(0);
  if (const auto divisor = b.as_float(); op == Op::div && divisor) {
    int exponent = 0;
    const bool is_power_of_two = std::abs(std::frexp(*divisor, &exponent)) == 0.5;
    if (is_power_of_two && std::abs(exponent) < 100) return a * (1 / *divisor);
  }
  return {};
}

Expr choose(Expr condition, Expr a, Expr b) {
  INGOT_ASSERT(condition.dtype() == DType::boolean && a.dtype() == b.dtype());
  if (condition.is_constant() || same(a, b)) return condition.is_false() ? b : a;
  if (condition.op() == Op::bit_not) return choose(condition.operand(0), b, a);
  if (a.dtype() == DType::boolean) return (condition && a) || (!condition && b);
  return make(Op::select, a.dtype(), {condition, a, b});
}

}  // namespace

Expr apply(Op op, std::initializer_list<Expr> operands) {
  return apply(op, std::span<const Expr>(operands.begin(), operands.size()));
}

// NOLINTNEXTLINE(performance-unnecessary-value-param)
Expr apply(Op op, Exprs operands) { return apply(op, std::span<const Expr>(operands)); }

Expr apply(Op op, std::span<const Expr> operands) {
  if (op == Op::select) return choose(operands[0], operands[1], operands[2]);
  const Expr a = operands.front();
  const Expr b = operands.back();
  const DType type = a.dtype();
  for (const Expr operand : operands) {
    if (operand.dtype() != type) {
      throw InternalError(
          fmt::format("'{}' of {} and {}", name_of(op), name_of(type), name_of(operand.dtype())));
    }
  }
  if (!accepts(op, type)) throw UserError("'{}' is not defined for {}", name_of(op), name_of(type));

  if (is_narrow_float(type)) return apply_in(DType::f32, op, operands);
  if (op == Op::fma && !is_float(type)) return a * operands[1] + b;
  if (type == DType::index) return apply_to_indices(op, operands);
  if (std::ranges::all_of(operands, &Expr::is_constant)) return fold(op, operands);
  if (type == DType::boolean) return apply_to_booleans(op, a, b);
  if (means_the_same_on_indices(op, operands)) return apply_in(DType::index, op, operands);
  const Expr simpler = is_float(type) ? simplify_floats(op, a, b) : simplify_integers(op, a, b);
  if (!simpler.is_null()) return simpler;
  return make(op, is_comparison(op) ? DType::boolean : type, Exprs(operands.begin(), operands.end()));
}

Expr cast(Expr value, DType type) {
  const DType from = value.dtype();
  if (from == type) return value;
  if (value.is_constant()) return fold_cast(value, type);
  // A narrow float converts only to and from float32.
  if ((is_narrow_float(from) && type != DType::f32) || (is_narrow_float(type) && from != DType::f32)) {
    return cast(cast(value, DType::f32), type);
  }
  if (value.op() == Op::cast && is_lossless(value.operand(0).dtype(), from)) {
    const DType original = value.operand(0).dtype();
    if (original == type || !(is_narrow_float(original) || is_narrow_float(type)))
      return cast(value.operand(0), type);
  }
  if (type == DType::boolean) return value != 0;
  return make(Op::cast, type, {value});
}

Expr bit_cast(Expr value, DType type) {
  const DType from = value.dtype();
  INGOT_ASSERT(byte_size(from) == byte_size(type));
  if (from == type || (!is_float(from) && !is_float(type))) return cast(value, type);
  return make(Op::bit_cast, type, {value});
}

}  // namespace ingot
