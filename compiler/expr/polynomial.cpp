#include "compiler/expr/polynomial.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "compiler/expr/interval.h"
#include "compiler/expr/node.h"

namespace ingot {
namespace {

// Axes go by level, so that layers of different sizes give polynomials of the same form.
struct FactorOrder {
  static std::pair<int, uint32_t> key(Expr atom) {
    return {atom.op() == Op::axis ? atom.level() : -1, atom.id()};
  }
  bool operator()(Expr a, Expr b) const { return key(a) < key(b); }
};

bool comes_first(const Monomial& a, const Monomial& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, FactorOrder());
}

Monomial times(const Monomial& a, const Monomial& b) {
  Monomial result;
  if (__builtin_mul_overflow(a.coefficient, b.coefficient, &result.coefficient)) throw SizeOverflow();
  std::ranges::merge(a.factors, b.factors, std::back_inserter(result.factors), FactorOrder());
  return result;
}

Monomial monomial_of(Expr expr) {
  if (const auto value = expr.as_int()) return {*value};
  if (expr.op() != Op::mul) return {1, {expr}};
  const auto operands = expr.operands();
  const auto coefficient = operands[0].as_int();
  return {coefficient.value_or(1), Exprs(operands.begin() + (coefficient ? 1 : 0), operands.end())};
}

Expr expr_of(const Monomial& term) {
  Exprs operands;
  if (term.coefficient != 1 || term.factors.empty()) operands.emplace_back(term.coefficient);
  operands.insert(operands.end(), term.factors.begin(), term.factors.end());
  return operands.size() == 1 ? operands[0] : make(Op::mul, DType::index, std::move(operands));
}

}  // namespace

std::optional<Monomial> exact_quotient(const Monomial& a, const Monomial& b) {
  if (a.coefficient == Interval::lowest || a.coefficient % b.coefficient != 0) return std::nullopt;
  if (!std::ranges::includes(a.factors, b.factors, FactorOrder())) return std::nullopt;
  Monomial result{a.coefficient / b.coefficient};
  std::ranges::set_difference(a.factors, b.factors, std::back_inserter(result.factors), FactorOrder());
  return result;
}

Monomial common_factor(const Monomial& a, const Monomial& b) {
  Monomial result;
  if (std::min(a.coefficient, b.coefficient) != Interval::lowest) {
    result.coefficient = std::gcd(a.coefficient, b.coefficient);
  }
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(result.factors), FactorOrder());
  return result;
}

Polynomial::Polynomial(Expr expr) {
  INGOT_ASSERT(expr.dtype() == DType::index);
  if (expr.op() == Op::add) {
    for (const Expr term : expr.operands()) terms_.push_back(monomial_of(term));
  } else if (!expr.is(0)) {
    terms_.push_back(monomial_of(expr));
  }
}

Polynomial::Polynomial(std::vector<Monomial> terms) {
  if (!std::ranges::is_sorted(terms, comes_first)) std::ranges::sort(terms, comes_first);
  terms_.reserve(terms.size());
  for (Monomial& term : terms) {
    if (terms_.empty() || !same(terms_.back().factors, term.factors)) {
      terms_.push_back(std::move(term));
    } else if (int64_t& sum = terms_.back().coefficient;
               __builtin_add_overflow(sum, term.coefficient, &sum)) {
      throw SizeOverflow();
    }
  }
  std::erase_if(terms_, [](const Monomial& term) { return term.coefficient == 0; });
}

int64_t Polynomial::constant() const {
  return !terms_.empty() && terms_.back().factors.empty() ? terms_.back().coefficient : 0;
}

Interval Polynomial::range() const {
  // A proof may build terms that no program computes, so a bound that saturates is lost for good.
  Interval sum{0, 0};
  for (const Monomial& term : terms_) {
    Interval range{1, 1};
    for (const Expr factor : term.factors) range = range * factor.range();
    range = range * Interval{term.coefficient, term.coefficient};
    const bool no_low = std::min(sum.low, range.low) <= -Interval::highest;
    const bool no_high = std::max(sum.high, range.high) == Interval::highest;
    sum = sum + range;
    sum = {no_low ? Interval::lowest : sum.low, no_high ? Interval::highest : sum.high};
  }
  return sum;
}

Exprs Polynomial::atoms() const {
  Exprs all;
  for (const Monomial& term : terms_) all.insert(all.end(), term.factors.begin(), term.factors.end());
  std::ranges::sort(all, FactorOrder());
  all.erase(std::unique(all.begin(), all.end(), [](Expr a, Expr b) { return same(a, b); }), all.end());
  return all;
}

Expr Polynomial::to_expr() const {
  if (terms_.empty()) return 0;
  if (terms_.size() == 1) return expr_of(terms_[0]);
  Exprs operands;
  std::ranges::transform(terms_, std::back_inserter(operands), expr_of);
  return intern({.op = Op::add, .operands = std::move(operands), .range = range()});
}

std::pair<Polynomial, Polynomial> Polynomial::split_on(Expr atom) const {
  return divide(Polynomial(std::vector<Monomial>{{1, {atom}}}));
}

std::pair<Polynomial, Polynomial> Polynomial::divide(const Polynomial& divisor) const {
  const Monomial& leading = divisor.terms_.at(0);
  std::vector<Monomial> quotient;
  std::vector<Monomial> remainder;
  if (divisor.terms_.size() == 1) {
    for (const Monomial& term : terms_) {
      const auto factor = exact_quotient(term, leading);
      (factor ? quotient : remainder).push_back(factor ? *factor : term);
    }
    return {Polynomial(std::move(quotient)), Polynomial(std::move(remainder))};
  }
  Polynomial left = *this;
  while (!left.terms_.empty()) {
    if (const auto factor = exact_quotient(left.terms_[0], leading)) {
      quotient.push_back(*factor);
      left = left - Polynomial(std::vector{*factor}) * divisor;
    } else {
      remainder.push_back(left.terms_[0]);
      left.terms_.erase(left.terms_.begin());
    }
  }
  return {Polynomial(std::move(quotient)), Polynomial(std::move(remainder))};
}

Polynomial operator+(const Polynomial& a, const Polynomial& b) {
  std::vector<Monomial> terms;
  terms.reserve(a.terms_.size() + b.terms_.size());
  std::ranges::merge(a.terms_, b.terms_, std::back_inserter(terms), comes_first);
  return Polynomial(std::move(terms));
}

Polynomial operator-(const Polynomial& a, const Polynomial& b) { return a + -b; }

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  constexpr size_t most_terms = 4096;
  if (a.terms_.size() * b.terms_.size() > most_terms) {
    throw UserError("an expression of sizes has more than {} terms", most_terms);
  }
  constexpr size_t highest_degree = 256;
  if (!a.terms_.empty() && !b.terms_.empty() &&
      a.terms_[0].factors.size() + b.terms_[0].factors.size() > highest_degree) {
    throw UserError("an expression of sizes multiplies more than {} of them", highest_degree);
  }
  std::vector<Monomial> terms;
  for (const Monomial& x : a.terms_) {
    for (const Monomial& y : b.terms_) terms.push_back(times(x, y));
  }
  return Polynomial(std::move(terms));
}

Polynomial Polynomial::operator+(int64_t constant) const {
  return *this + Polynomial(std::vector<Monomial>{{constant}});
}

Polynomial Polynomial::operator-() const {
  Polynomial result = *this;
  for (Monomial& term : result.terms_) {
    if (__builtin_sub_overflow(0, term.coefficient, &term.coefficient)) throw SizeOverflow();
  }
  return result;
}

}  // namespace ingot
