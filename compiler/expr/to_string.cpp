// Expressions for people to read, in Python's syntax.
#include <fmt/core.h>

#include <array>

#include "compiler/expr/expr.h"

namespace ingot {
namespace {

// Higher binds tighter.
enum Precedence : uint8_t { anything, disjunction, conjunction, comparison, sum, term, atom };

struct Infix {
  std::string_view sign;
  Precedence precedence;
};

std::optional<Infix> infix_of(Expr expr) {
  const bool is_logical = expr.dtype() == DType::boolean;
  switch (expr.op()) {
    case Op::add: return Infix{" + ", sum};
    case Op::sub: return Infix{" - ", sum};
    case Op::mul: return Infix{"*", term};
    case Op::floor_div: return Infix{"//", term};
    case Op::mod: return Infix{" % ", term};
    case Op::eq: return Infix{" == ", comparison};
    case Op::ne: return Infix{" != ", comparison};
    case Op::lt: return Infix{" < ", comparison};
    case Op::le: return Infix{" <= ", comparison};
    case Op::div: return is_float(expr.dtype()) ? std::optional(Infix{"/", term}) : std::nullopt;
    case Op::bit_and: return is_logical ? std::optional(Infix{" and ", conjunction}) : std::nullopt;
    case Op::bit_or: return is_logical ? std::optional(Infix{" or ", disjunction}) : std::nullopt;
    default: return std::nullopt;
  }
}

bool is_negative_term(Expr expr) {
  if (expr.dtype() != DType::index) return false;
  const int64_t coefficient = (expr.op() == Op::mul ? expr.operand(0) : expr).as_int().value_or(0);
  return coefficient < 0 && coefficient != Interval::lowest;
}

class Printer {
 public:
  void print(Expr expr, Precedence context) {
    constexpr size_t longest = 2000;  // Shared subexpressions can make the whole text enormous.
    if (text_.size() > longest) {
      if (!text_.ends_with("...")) text_ += "...";
    } else if (const auto infix = infix_of(expr)) {
      if (infix->precedence < context) text_ += '(';
      print_infix(expr, *infix);
      if (infix->precedence < context) text_ += ')';
    } else {
      print_atom(expr);
    }
  }

  const std::string& text() const { return text_; }

 private:
  void print_infix(Expr expr, Infix infix) {
    if (expr.op() == Op::mul && is_negative_term(expr)) {
      text_ += '-';
      // The sign binds tighter than a division that follows it.
      const Expr positive = -expr;
      return print(positive, positive.op() == Op::mul && !infix_of(positive.operand(0)) ? term : atom);
    }
    print(expr.operand(0), infix.precedence);
    for (const Expr operand : expr.operands().subspan(1)) {
      const bool subtracts = expr.op() == Op::add && is_negative_term(operand);
      text_ += subtracts ? " - " : infix.sign;
      print(subtracts ? -operand : operand, static_cast<Precedence>(infix.precedence + 1));
    }
  }

  void print_list(std::string_view open, std::span<const Expr> list, std::string_view close) {
    text_ += open;
    for (size_t i = 0; i < list.size(); ++i) {
      if (i > 0) text_ += ", ";
      print(list[i], anything);
    }
    text_ += close;
  }

  void print_atom(Expr expr) {
    if (expr.is_true() || expr.is_false()) {
      text_ += expr.is_true() ? "True" : "False";
    } else if (const auto whole = expr.as_int()) {
      text_ += std::to_string(*whole);
    } else if (const auto number = expr.as_float()) {
      text_ += fmt::format("{}", *number);
    } else if (expr.op() == Op::symbol) {
      text_ += expr.name();
    } else if (expr.op() == Op::axis) {
      text_ += fmt::format("i{}", expr.level());
    } else if (expr.op() == Op::load) {
      print_list(fmt::format("t{}[", expr.source()), expr.subscripts(), "]");
      if (!expr.mask().is_true()) print_list(".where(", expr.operands().first(1), ")");
    } else if (expr.op() == Op::cast) {
      text_ += expr.dtype() == DType::index ? "int" : name_of(expr.dtype());
      print_list("(", expr.operands(), ")");
    } else {
      text_ += expr.op() == Op::bit_not && expr.dtype() == DType::boolean ? "not " : name_of(expr.op());
      print_list("(", expr.operands(), ")");
    }
  }

  std::string text_;
};

}  // namespace

std::string_view name_of(Op op) {
  // clang-format off
  static constexpr auto names = std::to_array<std::string_view>({
      "constant", "symbol", "axis", "load", "add", "mul", "sub", "neg", "div", "rem", "floor_div", "mod", "min",
      "max", "abs", "fma", "pow", "eq", "ne", "lt", "le", "bit_and", "bit_or", "bit_xor", "bit_not",
      "shift_left", "shift_right", "gcd", "select", "cast", "bit_cast", "floor", "ceil", "trunc", "round", "sqrt",
      "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan",
      "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "erfc", "lgamma", "atan2", "hypot", "copysign",
      "nextafter"});
  // clang-format on
  static_assert(names.size() == static_cast<size_t>(Op::nextafter) + 1);
  return names.at(static_cast<size_t>(op));
}

std::string to_string(Expr expr) {
  Printer printer;
  printer.print(expr, anything);
  return printer.text();
}

}  // namespace ingot
