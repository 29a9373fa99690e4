#include "compiler/expr/index_algebra.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "compiler/expr/node.h"
#include "compiler/expr/polynomial.h"

namespace ingot {
namespace {

Polynomial polynomial_of(Monomial term) { return Polynomial(std::vector{std::move(term)}); }

Polynomial sum_of(std::span<const Expr> operands) {
  std::vector<Monomial> terms;
  for (const Expr operand : operands) {
    const Polynomial part(operand);
    terms.insert(terms.end(), part.terms().begin(), part.terms().end());
  }
  return Polynomial(std::move(terms));
}

bool is_below(const Polynomial& value, const Polynomial& limit) {
  return is_nonnegative(value) && is_nonnegative(limit - value + -1);
}

// Like Polynomial::divide, but it never leaves more behind than it found, and it reduces a constant too.
std::pair<Polynomial, Polynomial> take_multiples(const Polynomial& a, const Polynomial& b) {
  auto [quotient, rest] = a.divide(b);
  if (b.terms().size() > 1 && rest.terms().size() >= a.terms().size()) return {Polynomial(), a};
  if (const int64_t divisor = b.constant(); b.terms().size() == 1 && divisor > 0) {
    const int64_t whole = rest.constant() / divisor - (rest.constant() % divisor < 0 ? 1 : 0);
    return {quotient + whole, rest - (Polynomial() + whole) * b};
  }
  return {quotient, rest};
}

// Rows that are read one shorter than they were written slide by one each, as relative positions do. So a
// stride just below a multiple of the divisor counts as that multiple, if at most one carry is left.
std::pair<Polynomial, Polynomial> take_sliding_multiples(const Polynomial& a, const Polynomial& b) {
  const auto [quotient, rest] = take_multiples(a, b);
  const int64_t divisor = b.to_expr().as_int().value_or(0);
  for (const Monomial& term : rest.terms()) {
    if (divisor <= 2 || term.factors.empty() || term.coefficient % divisor != divisor - 1) continue;
    const Polynomial rows = polynomial_of({term.coefficient / divisor + 1, term.factors});
    const Polynomial slid = rest - rows * b;
    if (slid.range().low < -divisor || slid.range().high >= divisor) continue;
    const auto [borrowed, left] = take_multiples(slid, b);
    return {quotient + rows + borrowed, left};
  }
  return {quotient, rest};
}

// A dividend as factor * high + low, where 0 <= low < factor and the divisor is factor * cofactor.
struct Digits {
  Expr factor, cofactor, high, low;
};

std::optional<Digits> split_digits(const Polynomial& a, const Polynomial& b) {
  std::vector<Polynomial> candidates;
  for (const Monomial& term : a.terms()) {
    Monomial factor = term;
    for (const Monomial& part : b.terms()) factor = common_factor(factor, part);
    if (factor.coefficient > 1 || !factor.factors.empty()) candidates.push_back(polynomial_of(factor));
  }
  for (const Expr atom : a.atoms()) {
    if (atom.op() == Op::axis && atom.extent().op() == Op::add) candidates.emplace_back(atom.extent());
  }
  for (const Polynomial& factor : candidates) {
    const auto [cofactor, left_over] = b.divide(factor);
    if (!left_over.terms().empty() || cofactor.range().low < 0 || cofactor.to_expr().is(1)) continue;
    const auto [high, low] = take_multiples(a, factor);
    if (is_below(low, factor))
      return Digits{factor.to_expr(), cofactor.to_expr(), high.to_expr(), low.to_expr()};
  }
  return std::nullopt;
}

Expr divide(Expr a, Expr b) {
  const Polynomial divisor(b);
  const auto [quotient, rest] = take_sliding_multiples(Polynomial(a), divisor);
  const Expr whole = quotient.to_expr();
  if (rest.terms().empty() || is_below(rest, divisor)) return whole;
  if (const auto digits = split_digits(rest, divisor)) return whole + digits->high / digits->cofactor;
  const Expr left = rest.to_expr();
  const Expr variable = (rest + -rest.constant()).to_expr();
  if (variable.op() == Op::floor_div && variable.operand(1).range().low >= 0 && b.range().low >= 0) {
    const Expr inner = variable.operand(1);
    return whole + (variable.operand(0) + inner * rest.constant()) / (inner * b);
  }
  return whole + make(Op::floor_div, DType::index, {left, b});
}

Expr modulo(Expr a, Expr b) {
  const Polynomial divisor(b);
  const Polynomial rest = take_sliding_multiples(Polynomial(a), divisor).second;
  const Expr left = rest.to_expr();
  if (left.is(0) || is_below(rest, divisor)) return left;
  if (const auto digits = split_digits(rest, divisor)) {
    return digits->factor * (digits->high % digits->cofactor) + digits->low;
  }
  if (left.op() == Op::mod && !exact_quotient(left.operand(1), b).is_null()) return left.operand(0) % b;
  return make(Op::mod, DType::index, {left, b});
}

Expr extreme(Op op, Expr a, Expr b) {
  if ((a <= b).is_true()) return op == Op::min ? a : b;
  if ((b <= a).is_true()) return op == Op::min ? b : a;
  return make(op, DType::index, a.id() < b.id() ? Exprs{a, b} : Exprs{b, a});
}

// The largest number that divides the coefficient of each term but the constant.
int64_t content_of(const Polynomial& value) {
  Monomial common{0};
  for (const Monomial& term : value.terms()) {
    if (!term.factors.empty()) common = common_factor(common, term);
  }
  return std::max<int64_t>(common.coefficient, 1);
}

// {left, right} with positive coefficients such that `value` is right - left.
std::pair<Expr, Expr> sides_of(const Polynomial& value) {
  std::vector<Monomial> positive;
  std::ranges::copy_if(value.terms(), std::back_inserter(positive),
                       [](const Monomial& term) { return term.coefficient > 0; });
  const Polynomial right(std::move(positive));
  return {(right - value).to_expr(), right.to_expr()};
}

Expr at_least_zero(const Polynomial& margin) {
  if (is_nonnegative(margin)) return boolean(true);
  if (is_nonnegative(-margin + -1)) return boolean(false);
  const Polynomial reduced = take_multiples(margin, Polynomial(content_of(margin))).first;
  const bool is_strict = reduced.constant() < 0;
  const auto [left, right] = sides_of(is_strict ? reduced + 1 : reduced);
  return make(is_strict ? Op::lt : Op::le, DType::boolean, {left, right});
}

Expr equals_zero(const Polynomial& difference) {
  if (difference.terms().empty()) return boolean(true);
  const auto [reduced, left_over] = difference.divide(Polynomial(content_of(difference)));
  if (!left_over.terms().empty() || is_nonnegative(reduced + -1) || is_nonnegative(-reduced + -1)) {
    return boolean(false);
  }
  if (is_nonnegative(reduced) && is_nonnegative(-reduced)) return boolean(true);
  const auto [left, right] = sides_of(reduced.terms()[0].coefficient > 0 ? -reduced : reduced);
  return make(Op::eq, DType::boolean, {left, right});
}

Expr compare(Op op, Expr a, Expr b) {
  const bool is_less = a.range().high < b.range().low;
  if (is_less || a.range().low > b.range().high) return boolean(op != Op::eq && is_less);
  if (op == Op::le && a.range().high <= b.range().low) return boolean(true);
  if (op == Op::lt && a.range().low >= b.range().high) return boolean(false);
  try {
    const Polynomial difference(recombine(b - a));
    return op == Op::eq ? equals_zero(difference)
                        : at_least_zero(op == Op::lt ? difference + -1 : difference);
  } catch (const SizeOverflow&) {
    return make(op, DType::boolean, {a, b});
  }
}

// The operations that need proofs. A model repeats them in every layer, so their results are kept.
Expr apply_with_proofs(Op op, Expr a, Expr b) {
  static auto* const results = new std::unordered_map<Op, std::unordered_map<uint64_t, Expr>>;
  const uint64_t key = uint64_t{a.id()} << 32 | b.id();
  if (const auto found = (*results)[op].find(key); found != (*results)[op].end()) return found->second;
  Expr result;
  switch (op) {
    case Op::floor_div: result = b.is(0) ? b : divide(a, b); break;
    case Op::mod: result = b.is(0) ? b : modulo(a, b); break;
    case Op::min:
    case Op::max: result = extreme(op, a, b); break;
    default: result = compare(op, a, b);
  }
  return (*results)[op][key] = result;
}

size_t count_divisions(const Polynomial& value) {
  return std::ranges::count_if(value.atoms(),
                               [](Expr atom) { return atom.op() == Op::floor_div || atom.op() == Op::mod; });
}

Polynomial expand_remainder(const Polynomial& value, Expr remainder) {
  const auto [factor, rest] = value.split_on(remainder);
  const Expr dividend = remainder.operand(0);
  const Expr divisor = remainder.operand(1);
  return factor * Polynomial(dividend - divisor * (dividend / divisor)) + rest;
}

}  // namespace

Expr apply_to_indices(Op op, std::span<const Expr> operands) {
  const Expr a = operands.front();
  const Expr b = operands.back();
  switch (op) {
    case Op::add:
    case Op::mul: {
      if (operands.size() == 2 && (a.is(op == Op::add ? 0 : 1) || b.is(op == Op::add ? 0 : 1))) {
        return a.is(op == Op::add ? 0 : 1) ? b : a;
      }
      if (op == Op::add) return sum_of(operands).to_expr();
      Polynomial result(a);
      for (const Expr next : operands.subspan(1)) result = result * Polynomial(next);
      return result.to_expr();
    }
    case Op::sub: return (Polynomial(a) - Polynomial(b)).to_expr();
    case Op::neg: return (-Polynomial(a)).to_expr();
    case Op::abs: return max(a, -a);
    case Op::ne: return !(a == b);
    case Op::floor_div:
    case Op::mod:
      if (a.is_constant() && b.is_constant() && !b.is(0) && !b.is(-1)) return fold(op, operands);
      [[fallthrough]];
    case Op::min:
    case Op::max:
    case Op::eq:
    case Op::lt:
    case Op::le: return apply_with_proofs(op, a, b);
    case Op::div:
    case Op::rem:
      if (a.range().low >= 0 && b.range().low >= 0) return op == Op::div ? a / b : a % b;
      [[fallthrough]];
    default: return make(op, DType::index, Exprs(operands.begin(), operands.end()));
  }
}

Expr exact_quotient(Expr a, Expr b) {
  if (same(a, b)) return 1;
  if (b.is(0)) return {};
  const auto [quotient, rest] = Polynomial(a).divide(Polynomial(b));
  return rest.terms().empty() ? quotient.to_expr() : Expr();
}

Expr stride_along(Expr value, Expr axis) {
  if (axis.is_constant() || !contains(value, axis)) return 0;
  const auto [factor, rest] = Polynomial(value).split_on(axis);
  const Expr stride = factor.to_expr();
  return contains(stride, axis) || contains(rest.to_expr(), axis) ? Expr() : stride;
}

Expr recombine(Expr offset) {
  if (offset.op() != Op::add) return offset;
  const Polynomial original(offset);
  Polynomial best = original;
  Polynomial all_expanded = original;
  for (const Expr atom : original.atoms()) {
    if (atom.op() != Op::mod) continue;
    all_expanded = expand_remainder(all_expanded, atom);
    Polynomial one_expanded = expand_remainder(best, atom);
    if (count_divisions(one_expanded) < count_divisions(best)) best = std::move(one_expanded);
  }
  if (count_divisions(all_expanded) < count_divisions(best)) best = all_expanded;
  return count_divisions(best) < count_divisions(original) ? recombine(best.to_expr()) : offset;
}

bool is_index_inequality(Expr condition) {
  return (condition.op() == Op::lt || condition.op() == Op::le) &&
         condition.operand(0).dtype() == DType::index;
}

Expr margin_of(Expr condition) {
  return condition.operand(1) - condition.operand(0) - (condition.op() == Op::lt ? 1 : 0);
}

}  // namespace ingot
