#include "compiler/frontends/pt2/sizes/short_sizes.h"

#include <fmt/core.h>

#include <algorithm>

namespace ingot::pt2 {
namespace {

Expr as_traced(Expr size) { return max(size, integer(2, size.dtype())); }

Expr least_but_empty(Expr size) { return integer(std::max<int64_t>(size.range().low, 1), size.dtype()); }

}  // namespace

void ShortSizes::guard(Builder& builder, const Recorded& recorded, Expr size) const {
  if (size.is_constant() || recorded.example.is_null()) return;
  const Expr least = with_traced_sizes(size, least_but_empty);
  if (!least.is_constant() || same(least, recorded.example)) return;
  if (!recorded.formula.empty() && (is_exact_ || !with_traced_sizes(size, as_traced).is_constant())) return;
  builder.require(size == recorded.example,
                  {fmt::format("export took the size {} to be always {}, but it is {{}}{}", to_string(size),
                               to_string(recorded.example),
                               is_exact_ ? "" : ". A model from ingot.export takes such sizes"),
                   {size}});
}

void ShortSizes::note_count(Expr count) {
  if (is_exact_) return;
  for (const Expr symbol : collect(count, Op::symbol)) {
    if (symbol.example().is_null()) counts_.push_back(symbol);
  }
}

bool ShortSizes::only_bounds_counts(const Builder& builder, Expr condition) const {
  const Expr assumed =
      rewrite(condition, [&](Expr part) { return is_count(part) ? as_traced(part) : Expr(); });
  return !same(assumed, condition) && builder.proves(assumed);
}

bool ShortSizes::is_count(Expr symbol) const {
  return std::ranges::any_of(counts_, [&](Expr count) { return same(count, symbol); });
}

Expr ShortSizes::with_traced_sizes(Expr size, const std::function<Expr(Expr)>& replace) const {
  return rewrite(size, [&](Expr part) {
    return part.op() == Op::symbol && (!part.example().is_null() || is_count(part)) ? replace(part) : Expr();
  });
}

}  // namespace ingot::pt2
