// Proves a polynomial nonnegative by replacing its atoms, one at a time, with their worst case.
#include <algorithm>

#include "compiler/expr/polynomial.h"

namespace ingot {
namespace {

// Symbols are independent, so such a polynomial takes the least value of its range.
bool is_linear_in_symbols(const Polynomial& value) {
  return std::ranges::all_of(value.terms(), [](const Monomial& term) {
    return term.factors.empty() || (term.factors.size() == 1 && term.factors[0].op() == Op::symbol);
  });
}

class Prover {
 public:
  bool proves(const Polynomial& value) {
    const Interval range = value.range();
    if (range.low >= 0) return true;
    if (range.high < 0 || is_linear_in_symbols(value) || --budget_ < 0) return false;
    // Compound atoms go first, and then axes, because their bounds are written in the others.
    Exprs atoms = value.atoms();
    std::ranges::sort(atoms, std::greater(),
                      [](Expr atom) { return std::pair(atom.op() != Op::symbol, atom.id()); });
    for (const Expr atom : atoms) {
      const auto [factor, rest] = value.split_on(atom);
      const Interval sign = factor.range();
      if (sign.low < 0 && sign.high > 0) continue;
      if (const auto answer = proves_without(atom, factor, rest, sign.low >= 0)) return *answer;
    }
    return false;
  }

 private:
  // Whether factor * atom + rest is nonnegative, or nothing if the atom lacks the bound that this needs.
  std::optional<bool> proves_without(Expr atom, const Polynomial& factor, const Polynomial& rest,
                                     bool needs_low) {
    const auto holds_at = [&](Expr bound) { return proves(factor * Polynomial(bound) + rest); };
    const bool has_positive_divisor =
        (atom.op() == Op::floor_div || atom.op() == Op::mod) && atom.operand(1).range().low >= 0;
    const int64_t constant_bound = needs_low ? atom.range().low : atom.range().high;
    const bool is_bounded = constant_bound > -huge && constant_bound < huge;

    if (atom.op() == Op::axis && !needs_low) return holds_at(atom.extent() - 1);
    if (atom.op() == Op::min || atom.op() == Op::max) {
      if ((atom.op() == Op::max) == needs_low) return holds_at(atom.operand(0)) || holds_at(atom.operand(1));
      return holds_at(atom.operand(0)) && holds_at(atom.operand(1));
    }
    if (atom.op() == Op::select) return holds_at(atom.operand(1)) && holds_at(atom.operand(2));
    if (atom.op() == Op::mod && has_positive_divisor && !needs_low) return holds_at(atom.operand(1) - 1);
    if (atom.op() == Op::floor_div && has_positive_divisor) {
      // With d * q <= n <= d * q + d - 1, it is enough that d times the whole is above -d.
      const Polynomial slack = Polynomial(atom.operand(1)) + -1;
      const Polynomial scaled = needs_low ? Polynomial(atom.operand(0)) - slack : Polynomial(atom.operand(0));
      if (proves(factor * scaled + Polynomial(atom.operand(1)) * rest + slack)) return true;
      return is_bounded && holds_at(constant_bound);
    }
    if (is_bounded) return holds_at(constant_bound);
    return std::nullopt;
  }

  static constexpr int64_t huge = int64_t{1} << 40;
  int budget_ = 48;
};

}  // namespace

bool is_nonnegative(const Polynomial& value) {
  try {
    return Prover().proves(value);
  } catch (const SizeOverflow&) {
    return false;
  }
}

}  // namespace ingot
