// The normal form of `index` arithmetic: a sum of products of atoms, which are all other expressions.
#pragma once

#include <utility>

#include "compiler/expr/expr.h"
#include "compiler/support/error.h"

namespace ingot {

class SizeOverflow : public UserError {
 public:
  SizeOverflow() : UserError("arithmetic on sizes overflows 64 bits") {}
};

struct Monomial {
  int64_t coefficient = 1;
  Exprs factors = {};  // Sorted, with repeats for powers.
};

std::optional<Monomial> exact_quotient(const Monomial& a, const Monomial& b);
Monomial common_factor(const Monomial& a, const Monomial& b);

class Polynomial {
 public:
  Polynomial() = default;
  explicit Polynomial(Expr expr);
  explicit Polynomial(std::vector<Monomial> terms);

  // Highest degree first, so a constant comes last. None is zero.
  const std::vector<Monomial>& terms() const { return terms_; }
  int64_t constant() const;
  Interval range() const;
  Exprs atoms() const;
  Expr to_expr() const;

  // {c, rest} such that this is c * atom + rest, where `rest` lacks the atom.
  std::pair<Polynomial, Polynomial> split_on(Expr atom) const;

  // {q, r} such that this is q * divisor + r, moving to `q` the terms that the divisor's first term divides.
  std::pair<Polynomial, Polynomial> divide(const Polynomial& divisor) const;

  friend Polynomial operator+(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator-(const Polynomial& a, const Polynomial& b);
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);
  Polynomial operator+(int64_t constant) const;
  Polynomial operator-() const;

 private:
  std::vector<Monomial> terms_;
};

// A proof that may give up. It uses the atoms' symbolic bounds, such as an axis's extent.
bool is_nonnegative(const Polynomial& value);

}  // namespace ingot
