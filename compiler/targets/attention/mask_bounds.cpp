// This is interval arithmetic. A query or a key lies between its block's ends, which settles causal masks and
// windows. What comes from data, such as padding or the numbers of documents, is bounded by a small tensor of
// each block's minimum and maximum.
#include "compiler/targets/attention/mask_bounds.h"

#include <algorithm>

#include "compiler/graph/compose.h"
#include "kernels/attention_blocks.h"

namespace ingot::codegen {
namespace {

using enum ScoreSpace::Axis;

bool is_ordered_integer(DType type) { return is_integer(type) && type != DType::u64; }

Bounds whole_range(Expr value) {
  return {integer(value.range().low, DType::i64), integer(value.range().high, DType::i64)};
}

Expr is_within(const Bounds& bounds, int64_t low, int64_t high) {
  return bounds.low >= low && bounds.high <= high;
}

Bounds choose(Expr condition, const Bounds& a, const Bounds& b) {
  return {select(condition, a.low, b.low), select(condition, a.high, b.high)};
}

// Integers' bounds are all int64.
class Bounder {
 public:
  explicit Bounder(const ScoreSpace& space) : space_(space) {}

  Bounds of(Expr value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    return known_[value] = value.dtype() == DType::boolean ? of_condition(value) : of_integer(value);
  }

 private:
  bool reads_data(Expr value) const {
    return std::ranges::any_of(collect(value, Op::load),
                               [&](Expr read) { return space_.varies_with_either(read); });
  }

  Bounds of_condition(Expr condition) {
    if (!space_.varies_with_either(condition)) return {condition, condition};
    if (reads_data(condition) && !space_.varies_with_both(condition)) return folded(condition);
    const Op op = condition.op();
    if (op == Op::bit_not) return {!of(condition.operand(0)).high, !of(condition.operand(0)).low};
    if (op == Op::bit_and || op == Op::bit_or) {
      const Bounds a = of(condition.operand(0));
      const Bounds b = of(condition.operand(1));
      return {apply(op, {a.low, b.low}), apply(op, {a.high, b.high})};
    }
    const bool compares_integers =
        op >= Op::eq && op <= Op::le && is_ordered_integer(condition.operand(0).dtype());
    if (compares_integers && !space_.reads_matrix(condition)) return of_comparison(condition);
    return reads_data(condition) ? folded(condition) : Bounds{boolean(false), boolean(true)};
  }

  Bounds of_comparison(Expr comparison) {
    const Op op = comparison.op();
    const Bounds a = of(comparison.operand(0));
    const Bounds b = of(comparison.operand(1));
    if (op == Op::lt || op == Op::le) return {apply(op, {a.high, b.low}), apply(op, {a.low, b.high})};
    const Bounds equal{a.high <= b.low && b.high <= a.low, a.low <= b.high && b.low <= a.high};
    return op == Op::eq ? equal : Bounds{!equal.high, !equal.low};
  }

  Bounds of_integer(Expr value) {
    if (!space_.varies_with_either(value)) return {cast(value, DType::i64), cast(value, DType::i64)};
    if (value.op() == Op::axis)
      return {cast(value * mask_block, DType::i64), cast((value + 1) * mask_block - 1, DType::i64)};
    if (reads_data(value) && !space_.varies_with_both(value)) return folded(cast(value, DType::i64));
    if (!std::ranges::all_of(value.operands(), is_ordered_integer, &Expr::dtype)) return whole_range(value);
    Bounds exact = of(value.operand(0));
    Expr is_exact = boolean(true);
    const size_t count = value.operands().size();
    for (size_t i = count == 1 ? 0 : 1; i < count; ++i) {
      const Bounds other = of(value.operand(i));
      is_exact = is_exact && cannot_overflow(value.op(), exact, other);
      exact = combined(value.op(), exact, other);
    }
    // A narrower type would wrap.
    if (byte_size(value.dtype()) < 8)
      is_exact = is_exact && is_within(exact, *lowest_value(value.dtype()).as_int(),
                                       *highest_value(value.dtype()).as_int());
    return choose(is_exact, exact, whole_range(value));
  }

  // False for what `combined` does not know.
  static Expr cannot_overflow(Op op, const Bounds& a, const Bounds& b) {
    const auto both_within = [&](int bits) {
      const int64_t limit = int64_t{1} << bits;
      return is_within(a, -limit, limit) && is_within(b, -limit, limit);
    };
    switch (op) {
      case Op::cast:
      case Op::min:
      case Op::max: return boolean(true);
      case Op::add:
      case Op::sub:
      case Op::neg:
      case Op::abs: return both_within(61);
      case Op::mul: return both_within(31);
      case Op::floor_div: return b.low > 0;
      default: return boolean(false);
    }
  }

  static Bounds combined(Op op, const Bounds& a, const Bounds& b) {
    switch (op) {
      case Op::add:
      case Op::min:
      case Op::max: return {apply(op, {a.low, b.low}), apply(op, {a.high, b.high})};
      case Op::sub: return {a.low - b.high, a.high - b.low};
      case Op::neg: return {-a.high, -a.low};
      case Op::abs: return {max(max(a.low, -a.high), 0), max(-a.low, a.high)};
      case Op::mul:
      case Op::floor_div: return over_corners(op, a, b);
      default: return a;
    }
  }

  static Bounds over_corners(Op op, const Bounds& a, const Bounds& b) {
    const Exprs corners{apply(op, {a.low, b.low}), apply(op, {a.high, b.low}), apply(op, {a.low, b.high}),
                        apply(op, {a.high, b.high})};
    return {min(min(corners[0], corners[1]), min(corners[2], corners[3])),
            max(max(corners[0], corners[1]), max(corners[2], corners[3]))};
  }

  // From the values themselves.
  Bounds folded(Expr value) const {
    Shape blocks;
    Shape extents;
    for (const auto each : {batch, head, query, key}) {
      const int64_t side = each >= query && space_.varies(value, each) ? mask_block : 1;
      blocks.push_back(space_.varies(value, each) ? ceil_div(space_.shape()[each], side) : 1);
      if (each >= query) extents.emplace_back(side);
    }
    const auto fold = [&](Reducer reducer) {
      const auto term = [&](const Index& block, const Index& within) {
        Index point = block;
        Expr exists = boolean(true);
        for (const auto each : {query, key}) {
          if (!space_.varies(value, each)) continue;
          point[each] = block[each] * mask_block + within[each - query];
          exists = exists && point[each] < space_.shape()[each];
        }
        return when(exists, substitute(value, space_.axes(), point), identity_of(reducer, value.dtype()));
      };
      return space_.element_of(space_.builder().reduce(reducer, blocks, extents, term));
    };
    return {fold(Reducer::min), fold(Reducer::max)};
  }

  const ScoreSpace& space_;
  std::map<Expr, Bounds, ExprOrder> known_;
};

}  // namespace

Bounds block_bounds(const ScoreSpace& space, Expr shows) { return Bounder(space).of(shows); }

}  // namespace ingot::codegen
