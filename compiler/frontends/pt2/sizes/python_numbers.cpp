// The table of Python's functions on numbers.
#include "compiler/frontends/pt2/sizes/python_numbers.h"

#include <algorithm>
#include <map>

#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

struct PythonFunction {
  size_t arity;
  std::function<Expr(const Exprs&, const Require&)> body;
  bool folds = false;  // Takes any number of arguments, two at a time.
};

using Table = std::map<std::string_view, PythonFunction>;

Expr to_float(Expr x) { return cast(x, DType::f64); }
Expr to_number(Expr x) { return x.dtype() == DType::boolean ? cast(x, DType::index) : x; }
Expr truth(Expr x) { return cast(x, DType::boolean); }

std::pair<Expr, Expr> promoted(Expr a, Expr b) {
  if (is_float(a.dtype()) || is_float(b.dtype())) return {to_float(a), to_float(b)};
  return {to_number(a), to_number(b)};
}

Expr to_int(Op rounding, Expr x, const Require& require) {
  if (!is_float(x.dtype())) return to_number(x);
  require(abs(x) < 0x1p63, {"cannot convert {} to a 64-bit integer", {x}});
  return cast(rounding == Op::trunc ? x : apply(rounding, {x}), DType::index);
}

Expr divisor(Expr x, const Require& require) {
  require(x != 0, {"division by zero: " + to_string(x) + " is 0"});
  return x;
}

Expr modulo(Expr a, Expr b) {
  if (!is_float(a.dtype())) return a % b;
  const Expr rest = apply(Op::rem, {a, b});
  return select(rest != 0 && (rest < 0) != (b < 0), rest + b, rest);
}

Expr floored_quotient(Expr a, Expr b) {
  // With the remainder gone, the quotient is within rounding of a whole number.
  return is_float(a.dtype()) ? apply(Op::round, {(a - modulo(a, b)) / b}) : a / b;
}

Expr integer_power(Expr base, Expr exponent, const Require& require) {
  constexpr int64_t most_factors = 8;
  if (const auto count = exponent.as_int(); count && *count >= 0 && *count <= most_factors) {
    return product(Exprs(*count, base));
  }
  require(exponent >= 0, {"an integer's exponent is {} but must not be negative", {exponent}});
  if (base.is(2)) {
    require(exponent < 63, {"2 ** {} is beyond 64 bits", {exponent}});
    return cast(apply(Op::shift_left, {integer(1, DType::i64), cast(exponent, DType::i64)}), DType::index);
  }
  const Expr value = apply(Op::round, {pow(to_float(base), to_float(exponent))});
  require(abs(value) <= 0x1p48, {"{} ** {} is too large to compute exactly", {base, exponent}});
  return cast(value, DType::index);
}

Expr power(const Exprs& x, const Require& require) {
  const auto [base, exponent] = promoted(x[0], x[1]);
  if (!is_float(base.dtype()) && exponent.range().high >= 0) return integer_power(base, exponent, require);
  const Expr result = pow(to_float(base), to_float(exponent));
  require(base != 0 || !(exponent < 0), {"division by zero: 0 is raised to the power {}", {exponent}});
  return result;
}

// Python rounds the exact value, where `x * 10**digits` is rounded already and may look like a tie.
Expr round_to_digits(Expr x, Expr digits) {
  constexpr int64_t most_digits = 18;
  const auto count = digits.as_int();
  if (!count || *count > most_digits || *count < -most_digits)
    throw UserError("round takes a constant number of digits from -{0} to {0}", most_digits);
  int64_t unit = 1;
  for (int64_t i = 0; i < std::abs(*count); ++i) unit *= 10;
  if (!is_float(x.dtype())) {
    const Expr whole = to_number(x);
    if (*count >= 0) return whole;
    const Expr twice_rest = 2 * (whole % unit) + whole / unit % 2;  // An odd quotient tips a tie.
    return (whole / unit + select(twice_rest > unit, Expr(1), Expr(0))) * unit;
  }
  const Expr scale = real(static_cast<double>(unit), DType::f64);
  const Expr scaled = *count >= 0 ? x * scale : x / scale;
  const Expr error = *count >= 0 ? fma(x, scale, -scaled) : fma(-scaled, scale, x);
  const Expr is_false_tie = scaled - floor(scaled) == 0.5 && error != 0;
  const Expr whole =
      select(is_false_tie, select(error > 0, scaled + 0.5, scaled - 0.5), apply(Op::round, {scaled}));
  return select(abs(scaled) < 0x1p53, *count >= 0 ? whole / scale : whole * scale, x);
}

// `torch.sym_max` is Python's max, which keeps its first argument when the comparison with NaN fails.
Expr extreme(Op op, Expr a, Expr b) {
  if (!is_float(a.dtype())) return apply(op, {a, b});
  return select(op == Op::max ? b > a : b < a, b, a);
}

template <class Body>
PythonFunction unary(Body body) {
  return {1, [=](const Exprs& x, const Require&) { return body(x[0]); }};
}

template <class Body>
PythonFunction arithmetic(Body body) {
  return {2, [=](const Exprs& x, const Require&) { return std::apply(body, promoted(x[0], x[1])); }, true};
}

PythonFunction division(Expr (*body)(Expr, Expr)) {
  return {2, [=](const Exprs& x, const Require& require) {
            const auto [a, b] = promoted(x[0], divisor(to_number(x[1]), require));
            return body(a, b);
          }};
}

PythonFunction bitwise(Op op) {
  const auto body = [op](const Exprs& x, const Require&) {
    if (x[0].dtype() == DType::boolean && x[1].dtype() == DType::boolean) return apply(op, x);
    return cast(apply(op, {cast(x[0], DType::i64), cast(x[1], DType::i64)}), DType::index);
  };
  return {2, body, true};
}

PythonFunction shift(std::string_view function) {
  return {2, [=](const Exprs& x, const Require& require) {
            return call_python(function, {x[0], integer_power(2, cast(x[1], DType::index), require)},
                               require);
          }};
}

PythonFunction rounding(Op op) {
  return {1, [op](const Exprs& x, const Require& require) { return to_int(op, x[0], require); }};
}

void add_operators(Table& table) {
  table["add"] = arithmetic([](Expr a, Expr b) { return a + b; });
  table["sub"] = arithmetic([](Expr a, Expr b) { return a - b; });
  table["mul"] = arithmetic([](Expr a, Expr b) { return a * b; });
  table["truediv"] = division([](Expr a, Expr b) { return to_float(a) / to_float(b); });
  table["floordiv"] = division(floored_quotient);
  table["mod"] = division(modulo);
  table["pow"] = {2, power};
  table["neg"] = unary([](Expr x) { return -to_number(x); });
  table["pos"] = unary(to_number);
  table["abs"] = unary([](Expr x) { return abs(to_number(x)); });
  table["and_"] = bitwise(Op::bit_and);
  table["or_"] = bitwise(Op::bit_or);
  table["xor"] = bitwise(Op::bit_xor);
  table["lshift"] = shift("mul");
  table["rshift"] = shift("floordiv");
}

void add_logic(Table& table) {
  table["eq"] = arithmetic([](Expr a, Expr b) { return a == b; });
  table["ne"] = arithmetic([](Expr a, Expr b) { return a != b; });
  table["lt"] = arithmetic([](Expr a, Expr b) { return a < b; });
  table["le"] = arithmetic([](Expr a, Expr b) { return a <= b; });
  table["gt"] = arithmetic([](Expr a, Expr b) { return a > b; });
  table["ge"] = arithmetic([](Expr a, Expr b) { return a >= b; });
  table["max"] = table["sym_max"] = arithmetic([](Expr a, Expr b) { return extreme(Op::max, a, b); });
  table["min"] = table["sym_min"] = arithmetic([](Expr a, Expr b) { return extreme(Op::min, a, b); });
  table["bool"] = unary(truth);
  table["not_"] = table["sym_not"] = unary([](Expr x) { return !truth(x); });
  table["sym_ite"] = {3, [](const Exprs& x, const Require&) {
                        const auto [a, b] =
                            x[1].dtype() == x[2].dtype() ? std::pair(x[1], x[2]) : promoted(x[1], x[2]);
                        return select(truth(x[0]), a, b);
                      }};
}

void add_math(Table& table) {
  table["float"] = table["sym_float"] = unary(to_float);
  table["int"] = table["sym_int"] = table["trunc"] = rounding(Op::trunc);
  table["floor"] = rounding(Op::floor);
  table["ceil"] = rounding(Op::ceil);
  table["round"] = rounding(Op::round);
  for (const Op op : {Op::sin, Op::cos, Op::tan, Op::asin, Op::acos, Op::atan, Op::sinh, Op::cosh, Op::tanh,
                      Op::asinh, Op::exp, Op::log, Op::log2, Op::sqrt}) {
    table[name_of(op)] = {1, [op](const Exprs& x, const Require& require) {
                            const Expr number = to_number(x[0]);
                            const Message why{fmt::format("{}({{}}) is undefined", name_of(op)), {number}};
                            if (op == Op::sqrt) require(!(number < 0), why);
                            if (op == Op::log || op == Op::log2) require(!(number <= 0), why);
                            if (op == Op::asin || op == Op::acos) require(!(abs(number) > 1), why);
                            return apply(op, {to_float(number)});
                          }};
  }
}

const PythonFunction* find_function(std::string_view name) {
  static const Table table = [] {
    Table all;
    add_operators(all);
    add_logic(all);
    add_math(all);
    return all;
  }();
  constexpr std::string_view private_prefix = "_sym_";  // torch._sym_sqrt
  if (name.starts_with(private_prefix)) name.remove_prefix(private_prefix.size());
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace

bool is_python_function(std::string_view name) { return find_function(name) != nullptr; }

Expr call_python(std::string_view name, const Exprs& arguments, const Require& require) {
  const PythonFunction* function = find_function(name);
  if (function == nullptr) throw UserError("the function '{}' is not supported", name);
  if (name == "round" && arguments.size() == 2) return round_to_digits(arguments[0], arguments[1]);
  if (arguments.size() == function->arity) return function->body(arguments, require);
  if (!function->folds || arguments.empty()) {
    throw UserError("the function '{}' takes {} arguments, not {}", name, function->arity, arguments.size());
  }
  Expr result = arguments[0];
  for (size_t i = 1; i < arguments.size(); ++i) result = function->body({result, arguments[i]}, require);
  return result;
}

}  // namespace ingot::pt2
