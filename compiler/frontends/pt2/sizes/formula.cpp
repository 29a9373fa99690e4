// Parses a formula and builds its value in one pass, by precedence climbing.
#include "compiler/frontends/pt2/sizes/formula.h"

#include <array>
#include <charconv>
#include <cmath>

#include "compiler/frontends/pt2/limits.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

enum class Level : uint8_t {
  disjunction,
  conjunction,
  negation,
  comparison,
  bit_or,
  bit_xor,
  bit_and,
  shift,
  sum,
  term,
  sign,
  power
};

struct Infix {
  std::string_view token;
  Level level;
  std::string_view function;
};

// A token comes before any other that it starts with.
constexpr auto infixes = std::to_array<Infix>({
    {"or", Level::disjunction, "or_"}, {"and", Level::conjunction, "and_"},
    {"<<", Level::shift, "lshift"},    {">>", Level::shift, "rshift"},
    {"==", Level::comparison, "eq"},   {"!=", Level::comparison, "ne"},
    {"<=", Level::comparison, "le"},   {">=", Level::comparison, "ge"},
    {"<", Level::comparison, "lt"},    {">", Level::comparison, "gt"},
    {"|", Level::bit_or, "or_"},       {"^", Level::bit_xor, "xor"},
    {"&", Level::bit_and, "and_"},     {"+", Level::sum, "add"},
    {"-", Level::sum, "sub"},          {"**", Level::power, "pow"},
    {"*", Level::term, "mul"},         {"//", Level::term, "floordiv"},
    {"/", Level::term, "truediv"},     {"%", Level::term, "mod"},
});

// Sympy's names for Python's functions. Beware that its LessThan and GreaterThan include equality.
// clang-format off
constexpr auto sympy_heads = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Integer", "int"}, {"Float", "float"}, {"Rational", "truediv"}, {"Identity", "pos"},
    {"Add", "add"}, {"Mul", "mul"}, {"Max", "max"}, {"Min", "min"}, {"Abs", "abs"},
    {"FloorDiv", "floordiv"}, {"CleanDiv", "floordiv"}, {"PythonMod", "mod"}, {"Mod", "mod"},
    {"Pow", "pow"}, {"PowByNatural", "pow"}, {"FloatPow", "pow"},
    {"ToFloat", "float"}, {"IntTrueDiv", "truediv"}, {"FloatTrueDiv", "truediv"},
    {"TruncToInt", "trunc"}, {"CeilToInt", "ceil"}, {"FloorToInt", "floor"}, {"RoundToInt", "round"},
    {"RoundDecimal", "round"},
    {"ceiling", "ceil"}, {"And", "and_"}, {"Or", "or_"}, {"Not", "not_"}, {"Where", "sym_ite"},
    {"Equality", "eq"}, {"Unequality", "ne"}, {"Eq", "eq"}, {"Ne", "ne"},
    {"StrictLessThan", "lt"}, {"StrictGreaterThan", "gt"}, {"LessThan", "le"}, {"GreaterThan", "ge"},
    {"BitwiseFn_bitwise_and", "and_"}, {"BitwiseFn_bitwise_or", "or_"}, {"BitwiseFn_bitwise_xor", "xor"},
});
// clang-format on

std::string_view python_name(std::string_view head) {
  for (const auto& [sympy, python] : sympy_heads) {
    if (sympy == head) return python;
  }
  constexpr std::string_view opaque = "OpaqueUnaryFn_";
  if (head.starts_with(opaque)) return head.substr(opaque.size());
  return head.substr(head.rfind('.') + 1);  // Without "math." or "torch.".
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_word_part(char c) {
  return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c & 0x80) != 0;
}

class Parser {
 public:
  Parser(std::string_view text, const FormulaScope& scope) : text_(text), rest_(text), scope_(scope) {}

  Expr whole() {
    const Expr value = conditional();
    if (peek() != '\0' || !rest_.empty()) fail();
    return value;
  }

 private:
  Expr call(std::string_view function, const Exprs& arguments) const {
    return call_python(function, arguments, scope_.require);
  }

  Expr conditional() {
    const Expr value = expression(Level::disjunction);
    if (!accept("if")) return value;
    const Expr condition = expression(Level::disjunction);
    expect("else");
    return call("sym_ite", {condition, value, expression(Level::disjunction)});
  }

  Expr expression(Level lowest) {
    if (++depth_ > limits::formula_depth)
      throw UserError("a formula nests deeper than {} levels", limits::formula_depth);
    Expr left = operand();
    Expr compared;  // The right side of the comparison just read: `a < b < c` is `a < b and b < c`.
    while (const Infix* infix = accept_infix(lowest)) {
      const Expr right =
          expression(infix->level == Level::power ? Level::sign
                                                  : static_cast<Level>(static_cast<int>(infix->level) + 1));
      const bool is_comparison = infix->level == Level::comparison;
      if (infix->level <= Level::conjunction) {
        left = call(infix->function, {call("bool", {left}), call("bool", {right})});
      } else if (is_comparison && !compared.is_null()) {
        left = left && call(infix->function, {compared, right});
      } else {
        left = call(infix->function, {left, right});
      }
      compared = is_comparison ? right : Expr();
    }
    --depth_;
    return left;
  }

  const Infix* accept_infix(Level lowest) {
    peek();
    for (const Infix& infix : infixes) {
      if (rest_.starts_with(infix.token))
        return infix.level >= lowest && accept(infix.token) ? &infix : nullptr;
    }
    return nullptr;
  }

  Expr operand() {
    if (accept("not")) return call("not_", {expression(Level::negation)});
    if (accept("-")) return call("neg", {expression(Level::sign)});
    if (accept("+")) return call("pos", {expression(Level::sign)});
    if (accept("(")) {
      const Expr value = conditional();
      expect(")");
      return value;
    }
    if (is_quote(peek())) return evaluate_number(quoted());  // Float('0.1', precision=53)
    if (is_digit(peek())) return number();
    std::string name = word();
    if (name == "L") return source();
    while (accept(".")) name += "." + word();
    return accept("(") ? function(name) : atom(name);
  }

  Expr atom(const std::string& name) const {
    if (name == "True" || name == "true") return boolean(true);
    if (name == "False" || name == "false") return boolean(false);
    if (name == "oo" || name == "int_oo" || name == "inf" || name == "math.inf")
      return real(INFINITY, DType::f64);
    if (name == "nan" || name == "math.nan") return real(NAN, DType::f64);
    if (!scope_.symbol) fail();
    return scope_.symbol(name);
  }

  Expr function(const std::string& name) {
    if (name == "Symbol") {
      const std::string symbol(quoted());
      if (accept(",")) skip_keywords();
      expect(")");
      return atom(symbol);
    }
    if (name == "Piecewise") return piecewise();
    const Exprs x = arguments();
    if (name == "TruncToFloat") return call("float", {call("trunc", x)});
    if (name == "ModularIndexing" && x.size() == 3)
      return call("mod", {call("floordiv", {x[0], x[1]}), x[2]});
    return call(python_name(name), x);
  }

  Exprs arguments() {
    Exprs values;
    do {
      if (peek() != '\0' && rest_.starts_with("precision=")) {
        skip_keywords();
      } else {
        values.push_back(conditional());
      }
    } while (accept(","));
    expect(")");
    return values;
  }

  // Sympy's assumptions about a symbol do not hold for sizes 0 and 1.
  void skip_keywords() { rest_.remove_prefix(std::min(rest_.find(')'), rest_.size())); }

  Expr piecewise() {
    std::vector<Exprs> pieces;
    do {
      expect("ExprCondPair");
      expect("(");
      pieces.push_back(arguments());
      if (pieces.back().size() != 2) fail();
    } while (accept(","));
    expect(")");
    Expr value = pieces.back()[0];
    for (size_t i = pieces.size() - 1; i-- > 0;) value = call("sym_ite", {pieces[i][1], pieces[i][0], value});
    return value;
  }

  Expr source() {
    SourcePath path;
    for (;;) {
      if (accept("[")) {
        path.emplace_back(is_quote(peek()) ? std::string(quoted()) : word());
        expect("]");
      } else if (accept(".")) {
        path.push_back(word());
        if (accept("()")) path.back() += "()";
      } else {
        if (!scope_.source) fail();
        return scope_.source(path);
      }
    }
  }

  Expr number() {
    size_t end = 0;
    const auto is_exponent_sign = [&] {
      return (rest_[end] == '-' || rest_[end] == '+') && rest_[end - 1] == 'e';
    };
    while (end < rest_.size() && (is_word_part(rest_[end]) || rest_[end] == '.' || is_exponent_sign())) ++end;
    return evaluate_number(take(end));
  }

  // An integer beyond 64 bits becomes a float, which serves the comparisons that have them.
  Expr evaluate_number(std::string_view digits) const {
    const char* first = std::to_address(digits.begin());
    const char* last = std::to_address(digits.end());
    const auto is_whole = [&](std::from_chars_result read) {
      return read.ec == std::errc() && read.ptr == last;
    };
    if (int64_t value = 0; is_whole(std::from_chars(first, last, value))) return value;
    if (double value = 0; is_whole(std::from_chars(first, last, value))) return real(value, DType::f64);
    fail();
  }

  static bool is_quote(char c) { return c == '\'' || c == '"'; }

  std::string_view quoted() {
    const size_t end = is_quote(peek()) ? rest_.find(rest_[0], 1) : std::string_view::npos;
    if (end == std::string_view::npos) fail();
    return take(end + 1).substr(1, end - 1);
  }

  std::string word() {
    if (!is_word_part(peek())) fail();
    size_t end = 0;
    while (end < rest_.size() && is_word_part(rest_[end])) ++end;
    return std::string(take(end));
  }

  char peek() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool accept(std::string_view token) {
    if (peek() != token[0] || !rest_.starts_with(token)) return false;
    if (is_word_part(token[0]) && rest_.size() > token.size() && is_word_part(rest_[token.size()]))
      return false;
    take(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail();
  }

  std::string_view take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  [[noreturn]] void fail() const {
    throw UserError("cannot read the formula '{}' at character {}", text_.substr(0, 200),
                    text_.size() - rest_.size());
  }

  std::string_view text_;
  std::string_view rest_;
  const FormulaScope& scope_;
  int depth_ = 0;
};

}  // namespace

Expr evaluate_formula(std::string_view text, const FormulaScope& scope) {
  if (text.size() > limits::formula_bytes) {
    throw UserError("a formula has {} characters, above the limit of {}", text.size(), limits::formula_bytes);
  }
  return Parser(text, scope).whole();
}

}  // namespace ingot::pt2
