// Constants, and operations on them.
#include <bit>
#include <cmath>
#include <utility>

#include "compiler/expr/interval.h"
#include "compiler/expr/node.h"
#include "compiler/support/error.h"
#include "kernels/float8.h"

namespace ingot {
namespace {

// Rounds to nearest even in a format of `digits` bits whose normal exponents (as frexp counts) are given.
double round_to_format(double value, int digits, int lowest_exponent, int highest_exponent) {
  if (!std::isfinite(value)) return value;
  int exponent = 0;
  std::frexp(value, &exponent);
  const int scale = std::max(exponent, lowest_exponent) - digits;
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -scale)), scale);
  return std::abs(rounded) >= std::ldexp(1.0, highest_exponent) ? std::copysign(INFINITY, value) : rounded;
}

double round_to(double value, DType type) {
  if (type == DType::f64) return value;
  const double single = round_to_format(value, 24, -125, 128);  // Eager reaches 16 bits through float32.
  if (type == DType::f8e4m3) return round_to_float8<f8e4m3>(static_cast<float>(single));
  if (type == DType::f8e5m2) return round_to_float8<f8e5m2>(static_cast<float>(single));
  if (type == DType::f8e8m0) return round_to_float8<f8e8m0>(static_cast<float>(single));
  if (type == DType::f16) return round_to_format(single, 11, -13, 16);
  return type == DType::bf16 ? round_to_format(single, 8, -125, 128) : single;
}

int64_t wrap(int64_t value, DType type) {
  if (type == DType::boolean) return value != 0 ? 1 : 0;
  const int unused = 64 - 8 * byte_size(type);
  const uint64_t raised = static_cast<uint64_t>(value) << unused;
  return is_unsigned(type) ? static_cast<int64_t>(raised >> unused) : static_cast<int64_t>(raised) >> unused;
}

template <class T>
std::optional<bool> compare(Op op, T a, T b) {
  switch (op) {
    case Op::eq: return a == b;
    case Op::ne: return a != b;
    case Op::lt: return a < b;
    case Op::le: return a <= b;
    default: return std::nullopt;
  }
}

using Wide = __int128;

Wide fold_integers(Op op, Wide a, Wide b) {
  const bool rounds_down = b != 0 && a % b != 0 && (a < 0) != (b < 0);
  const auto bits = [](Wide value) { return static_cast<uint64_t>(value); };
  switch (op) {
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return bits(a) * bits(b);
    case Op::neg: return -a;
    case Op::abs: return a < 0 ? -a : a;
    case Op::div: return b == 0 ? 0 : a / b;
    case Op::rem: return b == 0 ? 0 : a % b;
    case Op::floor_div: return b == 0 ? 0 : a / b - (rounds_down ? 1 : 0);
    case Op::mod: return b == 0 ? 0 : a % b + (rounds_down ? b : 0);
    case Op::min: return std::min(a, b);
    case Op::max: return std::max(a, b);
    case Op::bit_and: return a & b;
    case Op::bit_or: return a | b;
    case Op::bit_xor: return a ^ b;
    case Op::bit_not: return ~a;
    case Op::shift_left: return bits(a) << (b & 63);
    case Op::shift_right: return a >> (b & 63);
    default: INGOT_UNREACHABLE();
  }
}

Wide fold_gcd(Wide a, Wide b, DType type) {
  for (Wide* each : {&a, &b}) {
    if (*each < 0) *each = wrap(static_cast<int64_t>(-*each), type);
  }
  while (a != 0) b = std::exchange(a, b % a);
  return b;
}

double fold_floats(Op op, double a, double b, DType type) {
  switch (op) {
    case Op::add: return a + b;
    case Op::sub: return a - b;
    case Op::mul: return a * b;
    case Op::neg: return -a;
    case Op::div: return a / b;
    case Op::rem: return std::fmod(a, b);
    case Op::min: return std::isnan(a) || a < b ? a : b;
    case Op::max: return std::isnan(a) || a > b ? a : b;
    case Op::abs: return std::abs(a);
    case Op::pow: return std::pow(a, b);
    case Op::floor: return std::floor(a);
    case Op::ceil: return std::ceil(a);
    case Op::trunc: return std::trunc(a);
    case Op::round: return std::nearbyint(a);
    case Op::sqrt: return std::sqrt(a);
    case Op::exp: return std::exp(a);
    case Op::exp2: return std::exp2(a);
    case Op::expm1: return std::expm1(a);
    case Op::log: return std::log(a);
    case Op::log2: return std::log2(a);
    case Op::log10: return std::log10(a);
    case Op::log1p: return std::log1p(a);
    case Op::sin: return std::sin(a);
    case Op::cos: return std::cos(a);
    case Op::tan: return std::tan(a);
    case Op::asin: return std::asin(a);
    case Op::acos: return std::acos(a);
    case Op::atan: return std::atan(a);
    case Op::sinh: return std::sinh(a);
    case Op::cosh: return std::cosh(a);
    case Op::tanh: return std::tanh(a);
    case Op::asinh: return std::asinh(a);
    case Op::acosh: return std::acosh(a);
    case Op::atanh: return std::atanh(a);
    case Op::erf: return std::erf(a);
    case Op::erfc: return std::erfc(a);
    case Op::lgamma: return std::lgamma(a);
    case Op::atan2: return std::atan2(a, b);
    case Op::hypot: return std::hypot(a, b);
    case Op::copysign: return std::copysign(a, b);
    case Op::nextafter:
      return type == DType::f64 ? std::nextafter(a, b)
                                : std::nextafter(static_cast<float>(a), static_cast<float>(b));
    default: INGOT_UNREACHABLE();
  }
}

Wide wide_value(Expr constant) {
  const int64_t bits = constant.node()->payload;
  return constant.dtype() == DType::u64 ? Wide{static_cast<uint64_t>(bits)} : Wide{bits};
}

double float_value(Expr constant) { return std::bit_cast<double>(constant.node()->payload); }

}  // namespace

Expr integer(int64_t value, DType type) {
  if (type == DType::f64) return real(static_cast<double>(value), type);
  if (is_float(type)) return real(static_cast<float>(value), type);
  value = wrap(value, type);
  return intern(
      {.dtype = type, .payload = value, .range = type == DType::u64 ? Interval{} : Interval{value, value}});
}

Expr real(double value, DType type) {
  if (is_float(type))
    return intern({.dtype = type, .payload = std::bit_cast<int64_t>(round_to(value, type))});
  if (type == DType::boolean) return boolean(value != 0);
  if (type == DType::u64 && value >= 0x1p63 && value < 0x1p64) {
    return integer(static_cast<int64_t>(static_cast<uint64_t>(value)), type);
  }
  // What does not fit becomes the lowest value, as it does in eager.
  if (type == DType::i32 && !(std::abs(value) < 0x1p31)) return lowest_value(type);
  return integer(std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : Interval::lowest, type);
}

Expr fold_cast(Expr value, DType type) {
  if (is_float(value.dtype())) return real(float_value(value), type);
  if (is_float(type) && value.dtype() == DType::u64)
    return real(static_cast<double>(wide_value(value)), type);
  return integer(value.node()->payload, type);
}

Expr fold(Op op, std::span<const Expr> operands) {
  const DType type = operands[0].dtype();
  if (!is_float(type)) {
    const Wide a = wide_value(operands.front());
    const Wide b = wide_value(operands.back());
    if (const auto truth = compare(op, a, b)) return boolean(*truth);
    if (type == DType::boolean && op == Op::bit_not) return boolean(a == 0);
    return integer(static_cast<int64_t>(op == Op::gcd ? fold_gcd(a, b, type) : fold_integers(op, a, b)),
                   type);
  }
  const double a = float_value(operands.front());
  const double b = float_value(operands.back());
  if (const auto truth = compare(op, a, b)) return boolean(*truth);
  if (op != Op::fma) return real(fold_floats(op, a, b, type), type);
  const double factor = float_value(operands[1]);
  if (type == DType::f64) return real(std::fma(a, factor, b), type);
  return real(std::fma(static_cast<float>(a), static_cast<float>(factor), static_cast<float>(b)), type);
}

}  // namespace ingot
