// The one expression language, for sizes, guards, subscripts and kernel bodies.
//
// Expressions are interned and simplified as they are built, so `same(a, b)` is a pointer comparison.
// Operands of an operation have one type; a C++ number beside an Expr takes the Expr's type. Arithmetic on
// 16-bit floats is done in float32 and rounded. No operation traps: an integer divided by zero is
// unspecified, so whoever divides states a guard or a check first.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "compiler/support/dtype.h"

namespace ingot {

// clang-format off
enum class Op : uint8_t {
  constant, symbol, axis, load,
  add, mul,          // With type `index` these have any number of operands and form a sorted polynomial.
  sub, neg,          // Never `index`.
  div, rem,          // As in C: true division of floats, truncation of integers, the dividend's sign.
  floor_div, mod,    // As in Python, for integers only.
  min, max,          // NaN wins.
  abs, fma, pow,     // `pow` is for floats only.
  eq, ne, lt, le,
  bit_and, bit_or, bit_xor, bit_not,  // Logical on booleans.
  shift_left, shift_right,            // The count must be within the type's width.
  gcd,                                // Euclid's algorithm on the results of `abs`, which wraps.
  select, cast, bit_cast,
  // For floats only. `round` takes ties to even.
  floor, ceil, trunc, round, sqrt, exp, exp2, expm1, log, log2, log10, log1p, sin, cos, tan, asin, acos, atan,
  sinh, cosh, tanh, asinh, acosh, atanh, erf, erfc, lgamma, atan2, hypot, copysign, nextafter,
};
// clang-format on

// Whether an integer result that leaves its type wraps around.
constexpr bool may_wrap(Op op) { return op == Op::add || op == Op::sub || op == Op::mul || op == Op::neg; }

// Inclusive bounds of an integer or boolean. The extreme values stand for "unbounded".
struct Interval {
  static constexpr int64_t lowest = std::numeric_limits<int64_t>::min();
  static constexpr int64_t highest = std::numeric_limits<int64_t>::max();
  int64_t low = lowest;
  int64_t high = highest;
};

struct ExprNode;

class Expr {
 public:
  Expr() = default;  // Null: no expression.
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Expr(T value) : Expr(index_constant(static_cast<int64_t>(value))) {}  // NOLINT: sizes read as numbers.
  explicit Expr(const ExprNode* node) : node_(node) {}

  bool is_null() const { return node_ == nullptr; }
  const ExprNode* node() const { return node_; }
  Op op() const;
  DType dtype() const;
  std::span<const Expr> operands() const;
  Expr operand(size_t position) const { return operands()[position]; }
  Interval range() const;
  uint32_t id() const;  // Creation order: the deterministic way to sort expressions.

  bool is_constant() const { return op() == Op::constant; }
  std::optional<int64_t> as_int() const;   // The value of an integer or boolean constant.
  std::optional<double> as_float() const;  // The value of any constant.
  bool is(int64_t value) const { return as_int() == value; }
  bool is_true() const { return dtype() == DType::boolean && is(1); }
  bool is_false() const { return dtype() == DType::boolean && is(0); }

  bool has_axis() const;  // Whether an axis occurs anywhere in it.
  bool has_load() const;

  const std::string& name() const;           // Of a symbol.
  Expr example() const;                      // Of a symbol: its value in the export example, or null.
  int level() const;                         // Of an axis.
  Expr extent() const;                       // Of an axis.
  int source() const;                        // Of a load: what it reads.
  Expr mask() const;                         // Of a load.
  std::span<const Expr> subscripts() const;  // Of a load.

 private:
  static Expr index_constant(int64_t value);
  const ExprNode* node_ = nullptr;
};

using Exprs = std::vector<Expr>;

inline bool same(Expr a, Expr b) { return a.node() == b.node(); }
bool same(std::span<const Expr> a, std::span<const Expr> b);

// Leaves.

Expr integer(int64_t value, DType type);  // Wraps or rounds to `type`, which may be any.
Expr real(double value, DType type);      // Likewise.
Expr boolean(bool value);
template <class T>
concept Number = std::integral<T> || std::floating_point<T>;
template <Number T>
Expr literal(T value, DType type) {
  if constexpr (std::floating_point<T>) return real(value, type);
  return integer(static_cast<int64_t>(value), type);
}
Expr lowest_value(DType type);  // Minus infinity for floats.
Expr highest_value(DType type);

// A new host scalar. The simplifier trusts `range`, so the wrapper checks it where the symbol is bound.
Expr symbol(std::string name, DType type, Interval range = {}, Expr example = {});

// A loop's counter, from 0 to below `extent`. The same level and extent give the same axis.
Expr axis(int level, Expr extent);

// An element of `source`: a tensor in a graph, a buffer in a kernel. Where `mask` is false nothing is read
// and the value is unspecified.
Expr load(int source, DType type, std::span<const Expr> subscripts, Expr mask = boolean(true));

// Operations.

Expr apply(Op op, std::span<const Expr> operands);  // Any operation but a leaf or a cast.
Expr apply(Op op, std::initializer_list<Expr> operands);
Expr apply(Op op, Exprs operands);  // By value, or std::apply would be the better match.
Expr cast(Expr value, DType type);  // Floats truncate to integers; anything nonzero is true.
Expr bit_cast(Expr value, DType type);

#define INGOT_BINARY(function, result)                    \
  inline Expr function(Expr a, Expr b) { return result; } \
  template <Number T>                                     \
  Expr function(Expr a, T b) {                            \
    return function(a, literal(b, a.dtype()));            \
  }                                                       \
  template <Number T>                                     \
  Expr function(T a, Expr b) {                            \
    return function(literal(a, b.dtype()), b);            \
  }
INGOT_BINARY(operator+, apply(Op::add, {a, b}))
INGOT_BINARY(operator-, apply(Op::sub, {a, b}))
INGOT_BINARY(operator*, apply(Op::mul, {a, b}))
INGOT_BINARY(operator/, apply(is_float(a.dtype()) ? Op::div : Op::floor_div, {a, b}))  // Integers floor.
INGOT_BINARY(operator%, apply(Op::mod, {a, b}))
INGOT_BINARY(operator==, apply(Op::eq, {a, b}))
INGOT_BINARY(operator!=, apply(Op::ne, {a, b}))
INGOT_BINARY(operator<, apply(Op::lt, {a, b}))
INGOT_BINARY(operator<=, apply(Op::le, {a, b}))
INGOT_BINARY(operator>, apply(Op::lt, {b, a}))
INGOT_BINARY(operator>=, apply(Op::le, {b, a}))
INGOT_BINARY(operator&, apply(Op::bit_and, {a, b}))
INGOT_BINARY(operator|, apply(Op::bit_or, {a, b}))
INGOT_BINARY(operator^, apply(Op::bit_xor, {a, b}))
INGOT_BINARY(min, apply(Op::min, {a, b}))
INGOT_BINARY(max, apply(Op::max, {a, b}))
INGOT_BINARY(pow, apply(Op::pow, {a, b}))
INGOT_BINARY(ceil_div, (a + b - 1) / b)  // For a positive divisor.
#undef INGOT_BINARY

inline Expr operator&&(Expr a, Expr b) { return a & b; }
inline Expr operator||(Expr a, Expr b) { return a | b; }
inline Expr operator!(Expr a) { return apply(Op::bit_not, {a}); }
inline Expr operator-(Expr a) { return apply(Op::neg, {a}); }
inline Expr abs(Expr a) { return apply(Op::abs, {a}); }
inline Expr floor(Expr a) { return apply(Op::floor, {a}); }
inline Expr sqrt(Expr a) { return apply(Op::sqrt, {a}); }
inline Expr exp(Expr a) { return apply(Op::exp, {a}); }
inline Expr log(Expr a) { return apply(Op::log, {a}); }
inline Expr fma(Expr a, Expr b, Expr c) { return apply(Op::fma, {a, b, c}); }
inline Expr is_nan(Expr a) { return a != a; }  // NOLINT(misc-redundant-expression)
inline Expr clamp(Expr a, Expr low, Expr high) { return min(max(a, low), high); }

// Both values are computed, so both must be safe to compute.
inline Expr select(Expr condition, Expr a, Expr b) { return apply(Op::select, {condition, a, b}); }

// Like `select`, but each value's loads happen only where it is chosen: for padding and concatenation.
Expr when(Expr condition, Expr a, Expr b);

Expr product(std::span<const Expr> sizes);

// Rewriting and inspection.

// Rebuilds from the leaves up, simplifying again. `replace` sees each original expression before its
// operands, and returns its replacement or null to go inside. An axis's extent is not entered.
Expr rewrite(Expr expr, const std::function<Expr(Expr)>& replace);
// Likewise, but `finish` sees each expression after its operands are rebuilt, and returns what it becomes.
Expr rewrite_upward(Expr expr, const std::function<Expr(Expr)>& finish);
Expr substitute(Expr expr, std::span<const Expr> from, std::span<const Expr> to);
Expr with_operands(Expr expr, std::span<const Expr> operands);
Expr mask_loads(Expr expr, Expr condition);

// Calls `visitor` once for each distinct subexpression, operands first.
void visit(Expr expr, const std::function<void(Expr)>& visitor);
Exprs collect(Expr expr, Op op);
bool contains(Expr expr, Expr part);

// Its value in the export example, or null if that depends on data.
Expr at_example(Expr expr);

// For people: Python's syntax, with symbols by name.
std::string to_string(Expr expr);
std::string_view name_of(Op op);

// Lets containers key on identity.
struct ExprOrder {
  bool operator()(Expr a, Expr b) const { return a.id() < b.id(); }
};

}  // namespace ingot
