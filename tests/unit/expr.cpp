// The simplifier against direct evaluation, on seeded random expressions and on tables.
#include "compiler/expr/expr.h"

#include <doctest/doctest.h>

#include <array>
#include <cmath>
#include <random>

#include "compiler/expr/facts.h"
#include "compiler/expr/index_algebra.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

// An expression, and its value at the sample's point as plain C++ computes it.
struct Pair {
  Expr expr;
  int64_t value;
};

int64_t floor_quotient(int64_t a, int64_t b) { return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

// Sizes, a free integer and axes, each with a random value in its range.
class Sample {
 public:
  explicit Sample(unsigned seed) : random_(seed) {
    const Pair n = add(symbol("n", DType::index, {.low = 0}), between(1, 9));
    const Pair m = add(symbol("m", DType::index, {0, 64}), between(1, 9));
    add(symbol("u", DType::index), between(-9, 9));
    const std::array<Pair, 5> extents{n, m, Pair{n.expr * m.expr * 2, n.value * m.value * 2},
                                      Pair{n.expr + 1, n.value + 1}, Pair{12, 12}};
    for (const Pair& extent : extents) {
      add(axis(static_cast<int>(leaves_.size()), extent.expr), between(0, extent.value - 1));
      extents_.push_back(extent);
    }
  }

  int64_t evaluate(Expr expr) const {
    const Expr value = substitute(expr, leaves_, values_);
    REQUIRE(value.is_constant());
    return value.as_int().value_or(0);
  }

  Pair number(int depth, bool with_axes = true) {
    if (depth == 0) return leaf(with_axes);
    const Pair a = number(depth - 1, with_axes);
    const Pair b = between(0, 1) == 0 ? extents_[between(0, 4)]
                                      : number(static_cast<int>(between(0, depth - 1)), with_axes);
    if (std::abs(a.value) > 1000 || std::abs(b.value) > 1000) return a;
    switch (between(b.value == 0 ? 2 : 0, 8)) {
      case 0: return {a.expr / b.expr, floor_quotient(a.value, b.value)};
      case 1: return {a.expr % b.expr, a.value - b.value * floor_quotient(a.value, b.value)};
      case 2: return {a.expr - b.expr, a.value - b.value};
      case 3: return {a.expr * b.expr, a.value * b.value};
      case 4: return {min(a.expr, b.expr), std::min(a.value, b.value)};
      case 5: return {max(a.expr, b.expr), std::max(a.value, b.value)};
      case 6: {
        const Pair test = condition(depth - 1, with_axes);
        return {select(test.expr, a.expr, b.expr), test.value != 0 ? a.value : b.value};
      }
      case 7: {
        const Pair low = leaf(with_axes);
        return {a.expr * b.expr + low.expr, a.value * b.value + low.value};
      }
      default: return {a.expr + b.expr, a.value + b.value};
    }
  }

  Pair condition(int depth, bool with_axes = true) {
    const Pair a = number(depth, with_axes);
    const Pair b = number(static_cast<int>(between(0, depth)), with_axes);
    const auto truth = [](Expr expr, bool value) { return Pair{expr, value ? 1 : 0}; };
    switch (between(0, 3)) {
      case 0: return truth(a.expr < b.expr, a.value < b.value);
      case 1: return truth(!(a.expr <= b.expr), a.value > b.value);
      case 2: return truth(a.expr != b.expr, a.value != b.value);
      default: return truth(a.expr == b.expr, a.value == b.value);
    }
  }

 private:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  Pair add(Expr leaf, int64_t value) {
    leaves_.push_back(leaf);
    values_.emplace_back(value);
    return {leaf, value};
  }

  Pair leaf(bool with_axes) {
    if (between(0, 3) == 0) {
      const int64_t value = between(-4, 12);
      return {value, value};
    }
    const auto position = static_cast<size_t>(between(0, with_axes ? std::ssize(leaves_) - 1 : 2));
    return {leaves_[position], values_[position].as_int().value_or(0)};
  }

  std::mt19937 random_;
  Exprs leaves_, values_;
  std::vector<Pair> extents_;
};

TEST_CASE("simplification keeps the value, and the range holds it") {
  for (unsigned seed = 0; seed < 20000; ++seed) {
    Sample sample(seed);
    const Pair made = seed % 3 == 0 ? sample.condition(2) : sample.number(1 + static_cast<int>(seed % 4));
    CAPTURE(seed);
    CAPTURE(to_string(made.expr));
    REQUIRE(sample.evaluate(made.expr) == made.value);
    REQUIRE((made.expr.range().low <= made.value && made.value <= made.expr.range().high));
    REQUIRE(sample.evaluate(recombine(made.expr)) == made.value);
  }
}

TEST_CASE("true facts change no value") {
  for (unsigned seed = 0; seed < 10000; ++seed) {
    Sample sample(seed);
    Facts facts;
    CAPTURE(seed);
    for (int i = 0; i < 4; ++i) {
      const Pair fact = sample.condition(i % 2, false);
      facts.assume(fact.value != 0 ? fact.expr : !fact.expr);
    }
    for (const Pair& made : {sample.number(2, false), sample.condition(1, false)}) {
      CAPTURE(to_string(made.expr));
      REQUIRE(sample.evaluate(facts.simplify(made.expr)) == made.value);
    }
  }
}

TEST_CASE("subscripts simplify as far as their ranges allow") {
  const Expr n = symbol("n", DType::index, {.low = 0});
  const Expr k = symbol("k", DType::index, {-1, 7});
  const Expr i = axis(0, 4 * n);
  const Expr j = axis(1, 8);
  const Expr s = axis(2, n);
  const Expr t = axis(3, n + 1);
  const struct {
    Expr input, expected;
  } cases[] = {
      {(8 * i + j) / 8, i},
      {(8 * i + j) % 8, j},
      {(8 * i + k) / 8, i + k / 8},  // k may be negative.
      {(i * n + s) / n, i},
      {(i * (n + 1) + t) % (n + 1), t},
      {(8 * i + j) / 32, i / 4},
      {(8 * i + j) % 32, 8 * (i % 4) + j},
      {i / 2 / 3, i / 6},
      {recombine(i / n * n + i % n), i},
      {recombine(i / 12 * 12 + i / 4 % 3 * 4 + i % 4), i},
      {i / n < 4, boolean(true)},
      {min(s, n - 1), s},
      {2 * n == 7, boolean(false)},
      {cast(cast(s, DType::i64) + 1, DType::index), s + 1},
  };
  for (const auto& c : cases) CHECK(to_string(c.input) == to_string(c.expected));
  CHECK(!(t < n).is_constant());
  CHECK(!(k / 8).is_constant());
}

TEST_CASE("rows that are read one shorter than they were written slide") {
  const Expr query = axis(0, 7), key = axis(1, 7), flat = 13 * query + key;
  CHECK(same((flat + 7) / 14, query));
  CHECK(same((flat + 7) % 14, key - query + 7));
  CHECK((0 < flat % 7 + 7 * ((flat / 7 + 1) % 2)).is_true());
  for (int64_t case_number = 0; case_number < int64_t{30} * 15 * 20; ++case_number) {
    const int64_t stride = case_number % 30, divisor = case_number / 30 % 15 + 1,
                  shift = case_number / 450 - 5;
    const Expr dividend = stride * query + key + shift;
    for (int64_t point = 0; point < 49; ++point) {
      const auto at_point = [&](Expr value) {
        return substitute(value, Exprs{query, key}, Exprs{point / 7, point % 7});
      };
      const int64_t value = stride * (point / 7) + point % 7 + shift, whole = floor_quotient(value, divisor);
      REQUIRE(at_point(dividend / divisor).is(whole));
      REQUIRE(at_point(dividend % divisor).is(value - whole * divisor));
    }
  }
}

TEST_CASE("facts prove what follows from them and nothing else") {
  const Expr n = symbol("n", DType::index, {.low = 0});
  const Expr u = symbol("u", DType::index);
  Facts facts;
  facts.assume(u >= 1 && u <= n);
  CHECK(same(facts.simplify(min(u, n)), u));
  CHECK(facts.proves(u - 1 < n));
  CHECK(!facts.proves(u < n));
  CHECK(!facts.proves(u >= 2));
}

TEST_CASE("facts that lead back to each other do not go round in circles") {
  const Expr x = symbol("x", DType::index, {.low = 0});
  const Expr y = symbol("y", DType::index, {.low = 0});
  const Expr older = y / 2;
  Facts facts;
  facts.assume(x / 2 == older);
  facts.assume(x == y);
  CHECK(same(facts.simplify(y / 2), x / 2));
}

TEST_CASE("a negative term is printed as Python would read it") {
  const Expr half = symbol("x", DType::index) / 2;
  const Expr y = symbol("y", DType::index);
  CHECK(to_string(-half) == "-(x//2)");
  CHECK(to_string(-half * y) == "-(x//2*y)");
  CHECK(to_string(-2 * half * y) == "-2*(x//2)*y");
}

TEST_CASE("constants fold as their types compute") {
  CHECK((integer(200, DType::u8) + 100).is(44));
  CHECK((integer(-7, DType::i32) / 2).is(-4));
  CHECK((integer(-7, DType::i32) % 3).is(2));
  CHECK((integer(-1, DType::u64) > 0).is_true());
  CHECK(real(2049, DType::f16).as_float() == 2048);
  CHECK(real(65520, DType::f16).as_float() == INFINITY);
  CHECK(real(1 + 3.0 / 256, DType::bf16).as_float() == 1 + 4.0 / 256);
  CHECK(is_nan(max(real(NAN, DType::f32), 1)).is_true());
  CHECK_THROWS_AS(Expr(int64_t{1} << 62) * 4, UserError);
}

}  // namespace
}  // namespace ingot
