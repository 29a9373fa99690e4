// The formulas of exported files: Python's arithmetic, sympy's notation, and guards.
#include "compiler/frontends/pt2/sizes/formula.h"

#include <doctest/doctest.h>
#include <fmt/format.h>

#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

// Evaluates with s1 = 7, and L[...] = 10. What Python would raise for is a UserError.
Expr evaluate(std::string_view text, SourcePath* path = nullptr) {
  return evaluate_formula(text, {.symbol = [](const std::string& name) { return Expr(name == "s1" ? 7 : 0); },
                                 .source =
                                     [=](const SourcePath& steps) {
                                       if (path != nullptr) *path = steps;
                                       return Expr(10);
                                     },
                                 .require =
                                     [](Expr holds, const Message& why) {
                                       if (!holds.is_true()) throw UserError("{}", why.text);
                                     }});
}

Expr number(double value) { return real(value, DType::f64); }

TEST_CASE("a formula has the value and the type that Python gives it") {
  const std::pair<std::string, Expr> cases[] = {
      {"1 + 2*3 - 4 - 5", -2},
      {"-7 // 2", -4},
      {"7 % -3", -2},
      {"(-7) % 3", 2},
      {"7 / 2", number(3.5)},
      {"-2 ** 2", -4},
      {"2 ** 3 ** 2", 512},
      {"2 ** -1", number(0.5)},
      {"3 ** 20", int64_t{3486784401}},
      {"1 << 40 >> 2", int64_t{1} << 38},
      {"-7 >> 1", -4},
      {"6 & 3 | 8 ^ 1", 11},
      {"1.0 // 0.1", number(9)},
      {"-5.5 % 2", number(0.5)},
      {"True + True", 2},
      {"1 < 2 < 2", boolean(false)},
      {"not 1 == 2 and (0 or 3 >= 3)", boolean(true)},
      {"5 if s1 > 9 else 6", 6},
      {"max(1, 5, 3) + min(2, 0.5)", number(5.5)},
      {"math.trunc(-2.7) + math.floor(-2.5) + math.ceil(2.1)", -2},
      {"round(2.5) + round(3.5)", 6},
      {"math.trunc(0.7*torch.sym_float(90))", 62},
      {"1e-05 * 1e+5", number(1e-05 * 1e+5)},
      {"s1 < 9223372036854775808", boolean(true)},
      {"Add(Mul(Integer(-2), Symbol('s1', positive=True, integer=True)), Integer(1))", -13},
      {"Float('0.30000000000000004', precision=53)", number(0.1 + 0.2)},
      {"LessThan(Symbol('s1'), Integer(7))", boolean(true)},
      {"StrictGreaterThan(Symbol('s1'), Integer(7))", boolean(false)},
      {"ModularIndexing(Integer(50), Symbol('s1'), Integer(4))", 3},
      {"Piecewise(ExprCondPair(Integer(1), false), ExprCondPair(Integer(2), true))", 2},
      {"TruncToInt(OpaqueUnaryFn_sqrt(ToFloat(Integer(50))))", 7},
  };
  for (const auto& c : cases) {
    CAPTURE(c.first);
    CHECK(to_string(evaluate(c.first)) == to_string(c.second));
    CHECK(evaluate(c.first).dtype() == c.second.dtype());
  }
}

TEST_CASE("a guard's source is read step by step") {
  SourcePath path;
  CHECK(evaluate("(L['batch'][\"a b\"][2].ids.size()[1] % 3) == 1", &path).is_true());
  CHECK(fmt::format("{}", fmt::join(path, "|")) == "batch|a b|2|ids|size()|1");
}

TEST_CASE("a formula that Python would refuse is refused") {
  const std::pair<std::string, const char*> cases[] = {
      {"1 // (s1 - 7)", "division by zero"},
      {"1 % 0", "division by zero"},
      {"1 / 0.0", "division by zero"},
      {"math.trunc(1e300)", "cannot convert"},
      {"math.floor(nan)", "cannot convert"},
      {"math.sqrt(-1)", "undefined"},
      {"1 << -1", "negative"},
      {"1 << 63", "beyond 64 bits"},
      {"__import__(1)", "not supported"},
      {"math.floor(1, 2)", "takes 1"},
      {"", "cannot read"},
      {"1 +", "cannot read"},
      {"(1", "cannot read"},
      {"1 2", "cannot read"},
      {"L['x", "cannot read"},
      {std::string(500, '(') + "1", "nests deeper"},
      {std::string(500, '-') + "1", "nests deeper"},
      {std::string(100'000, '1'), "above the limit"},
  };
  for (const auto& c : cases) {
    CAPTURE(c.first.substr(0, 40));
    CHECK_THROWS_WITH_AS(evaluate(c.first), doctest::Contains(c.second), UserError);
  }
}

}  // namespace
}  // namespace ingot::pt2
