#include "compiler/ops/ordering/sorting.h"

#include <cmath>

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// A tensor seen as rows along an axis, or as one row.
class Rows {
 public:
  Rows(Tensor x, const Along& along)
      : x_(x),
        is_whole_(!along.axis),
        keeps_axis_(along.keep == KeepDim::yes),
        axis_(along.axis.value_or(0)),
        rows_(is_whole_ || x.rank() == 0 ? flattened(x) : move_axis(x, axis_, x.rank() - 1)) {}

  Tensor values() const { return rows_; }
  Expr length() const { return rows_.size(-1); }
  Shape outer() const { return first_of(rows_.shape(), rows_.rank() - 1); }

  SortedRows sorted(Direction direction, Expr kept) const {
    return sort_rows(rows_, direction == Direction::descending, kept);
  }
  SortedRows sorted() const { return sorted(Direction::ascending, length()); }

  void require_elements() const {
    rows_.builder().require(length() > 0, {"cannot select from a dimension of size 0"});
  }

  // The number of elements of each row that are not NaN.
  Tensor numbers() const {
    if (!is_float(rows_.dtype())) return full(rows_.builder(), outer(), cast(length(), DType::i64));
    const Tensor flags = elementwise(rows_, [](Expr x) { return cast(!is_nan(x), DType::i64); });
    return reduce(Reducer::sum, flags, {rows_.rank() - 1}, KeepDim::no);
  }

  // Values and positions in the layout of the whole, from several positions a row.
  Tensors sequences(const SortedRows& rows) const {
    const auto restore = [&](Tensor x) {
      return x_.rank() == 0 ? reshape(x, {}) : move_axis(x, x.rank() - 1, axis_);
    };
    return {restore(rows.values), restore(rows.positions)};
  }

  // The same from one position a row.
  Tensors picks(const SortedRows& rows) const {
    return {reshape(rows.values, reduced_shape()), reshape(rows.positions, reduced_shape())};
  }

  // Of each row in ascending order, the element at `rank(row)`, which is below `limit`.
  Tensors ranked(const Element& rank, Expr limit) const {
    const Tensor ranks = rows_.builder().map(joined(outer(), {1}), [&](const Index& i) {
      return cast(rank(first_of(i, rows_.rank() - 1)), DType::i64);
    });
    return picks(select_ranks(rows_, ranks, limit));
  }

  Shape reduced_shape() const {
    if (!keeps_axis_ || x_.rank() == 0) return outer();
    return is_whole_ ? Shape(x_.rank(), Expr(1)) : with(x_.shape(), axis_, 1);
  }

 private:
  Tensor x_;
  bool is_whole_, keeps_axis_;
  int axis_;
  Tensor rows_;
};

void require_rank(Expr k, const Rows& rows, int lowest) {
  const Message why{"k = {} is out of range for a dimension of size {}", {k, rows.length()}};
  rows.values().builder().require(k >= lowest, why);
  rows.values().builder().require(k <= rows.length(), why);
}

// The value at the fractional place `place` of a sorted row.
Expr value_between(const std::function<Expr(Expr)>& at, Expr place, QuantileRule rule) {
  const Expr below = floor(place);
  const Expr above = apply(Op::ceil, {place});
  if (rule == QuantileRule::lower) return at(below);
  if (rule == QuantileRule::higher) return at(above);
  if (rule == QuantileRule::nearest) return at(apply(Op::round, {place}));
  const Expr weight = rule == QuantileRule::linear ? place - below : real(0.5, place.dtype());
  const Expr gap = at(above) - at(below);
  return select(weight < 0.5, at(below) + weight * gap, at(above) - gap * (1 - weight));
}

}  // namespace

Tensors sorted(Tensor x, int axis, Direction direction) {
  const Rows rows(x, {axis});
  return rows.sequences(rows.sorted(direction, rows.length()));
}

Tensors top_k(Tensor x, Expr k, int axis, Direction direction) {
  const Rows rows(x, {axis});
  require_rank(k, rows, 0);
  return rows.sequences(rows.sorted(direction, x.rank() == 0 ? 1 : k));
}

Tensors kth_smallest(Tensor x, Expr k, const Along& along) {
  const Rows rows(x, along);
  require_rank(k, rows, 1);
  return rows.ranked([&](const Index&) { return k - 1; }, k);
}

// NaNs sort last, so the first of them follows the numbers.
Tensors median(Tensor x, const Along& along, Nans nans) {
  const Rows rows(x, along);
  rows.require_elements();
  const Tensor numbers = rows.numbers();
  const Expr length = cast(rows.length(), DType::i64);
  const auto middle = [&](const Index& row) {
    const Expr count = numbers.at(row);
    if (nans == Nans::ignored) return (select(count == 0, length, count) - 1) / 2;
    return select(count < length, count, (length - 1) / 2);
  };
  return rows.ranked(middle, rows.length());
}

Tensors most_frequent(Tensor x, const Along& along) {
  Builder& builder = x.builder();
  const Rows rows(x, along);
  rows.require_elements();
  const SortedRows ordered = rows.sorted();
  const Tensor sorted = ordered.values;
  const int last = sorted.rank() - 1;
  const Tensor run_starts = scan(Reducer::max, builder.map(sorted.shape(), [&](const Index& i) {
    return select(sorted.at(i) == sorted.at(with(i, last, max(i[last] - 1, 0))), 0, i[last]);
  }));
  const Tensor run_ends =
      arg_reduce(Reducer::max, iota(builder, rows.length()) - run_starts, {last}, KeepDim::yes);
  return rows.picks({take_along_last(sorted, run_ends), take_along_last(ordered.positions, run_ends)});
}

Tensor quantile(Tensor x, Tensor levels, const Along& along, QuantileRule rule, Nans nans) {
  Builder& builder = x.builder();
  const Rows rows(x, along);
  const DType type = x.dtype();
  expect(is_float(type), "quantiles need a tensor of floats");
  expect_rank(levels, 0, 1, "q");
  rows.require_elements();
  builder.check(levels.shape(), [&](const Index& i) { return levels.at(i) >= 0 && levels.at(i) <= 1; }, {},
                {"quantiles must be between 0 and 1"});
  const Tensor sorted = rows.sorted().values;
  const Tensor numbers = rows.numbers();
  const Tensor result = builder.map(joined(levels.shape(), rows.outer()), [&](const Index& i) {
    const Index row = last_of(i, numbers.rank());
    const Expr count = numbers.at(row);
    const Expr place = levels.at(first_of(i, levels.rank())) * cast(max(count - 1, 0), type);
    const auto at = [&](Expr whole) {
      return sorted.at(joined(row, {trusted(cast(whole, DType::i64), rows.length())}));
    };
    const Expr value = value_between(at, place, rule);
    return nans == Nans::ignored ? value
                                 : select(count < cast(rows.length(), DType::i64), real(NAN, type), value);
  });
  return reshape(result, joined(levels.shape(), rows.reduced_shape()));
}

}  // namespace ingot
