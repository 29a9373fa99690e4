// Sorting, and the statistics that are read from sorted order. Ties keep their original order.
#include <cmath>

#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"

namespace ingot::aten {
namespace {

// A tensor seen as rows along the call's dimension, or as one row if the call has none.
class Rows {
 public:
  explicit Rows(const Call& call)
      : self_(call.tensor("self")),
        is_whole_(!call.has("dim")),
        keeps_axis_(call.flag("keepdim")),
        axis_(is_whole_ ? 0 : call.axis("dim", self_.rank())),
        rows_(is_whole_ || self_.rank() == 0 ? flattened(self_) : move_axis(self_, axis_, self_.rank() - 1)) {
  }

  Tensor values() const { return rows_; }
  Expr length() const { return rows_.size(-1); }
  Shape outer() const { return first_of(rows_.shape(), rows_.rank() - 1); }
  Tensor order() const { return argsort(rows_, false, length()); }

  void require_elements() const {
    rows_.builder().require(length() > 0, {"cannot select from a dimension of size 0"});
  }

  // The number of elements of each row that are not NaN.
  Tensor numbers() const {
    if (!is_float(rows_.dtype())) return full(rows_.builder(), outer(), cast(length(), DType::i64));
    const Tensor flags = elementwise(rows_, [](Expr x) { return cast(!is_nan(x), DType::i64); });
    return reduce(Reducer::sum, flags, {rows_.rank() - 1}, KeepDim::no);
  }

  // Values and positions in the layout of `self`, from several positions a row.
  Tensors sequences(Tensor positions) const {
    const auto restore = [&](Tensor x) {
      return self_.rank() == 0 ? reshape(x, {}) : move_axis(x, x.rank() - 1, axis_);
    };
    return {restore(take_along_last(rows_, positions)), restore(positions)};
  }

  // The same from one position a row: the one that has place `place(row)` in `order`.
  Tensors picks(Tensor order, const Element& place) const {
    const Tensor positions = rows_.builder().map(joined(outer(), {1}), [&](const Index& i) {
      const Index row = first_of(i, rows_.rank() - 1);
      return order.at(joined(row, {trusted(cast(place(row), DType::i64), order.size(-1))}));
    });
    return {reshape(take_along_last(rows_, positions), reduced_shape()), reshape(positions, reduced_shape())};
  }

  Shape reduced_shape() const {
    if (!keeps_axis_ || self_.rank() == 0) return outer();
    return is_whole_ ? Shape(self_.rank(), Expr(1)) : with(self_.shape(), axis_, 1);
  }

 private:
  Tensor self_;
  bool is_whole_, keeps_axis_;
  int axis_;
  Tensor rows_;
};

Tensors sort(const Call& call) {
  const Rows rows(call);
  return rows.sequences(argsort(rows.values(), call.flag("descending"), rows.length()));
}

Expr checked_rank(const Call& call, const Rows& rows, int lowest) {
  const Expr k = call.size("k");
  const Message why{"k = {} is out of range for a dimension of size {}", {k, rows.length()}};
  call.builder().require(k >= lowest, why);
  call.builder().require(k <= rows.length(), why);
  return k;
}

Tensors topk(const Call& call) {
  const Rows rows(call);
  const Expr k = checked_rank(call, rows, 0);
  const Expr kept = call.tensor("self").rank() == 0 ? 1 : k;
  return rows.sequences(argsort(rows.values(), call.flag("largest"), kept));
}

Tensors kthvalue(const Call& call) {
  const Rows rows(call);
  const Expr k = checked_rank(call, rows, 1);
  return rows.picks(argsort(rows.values(), false, k), [&](const Index&) { return k - 1; });
}

// The lower median. NaNs sort last, so the first of them follows the numbers.
Tensors median_of(const Rows& rows, bool ignores_nan) {
  rows.require_elements();
  const Tensor numbers = rows.numbers();
  const Expr length = cast(rows.length(), DType::i64);
  return rows.picks(rows.order(), [&](const Index& row) {
    const Expr count = numbers.at(row);
    if (ignores_nan) return (select(count == 0, length, count) - 1) / 2;
    return select(count < length, count, (length - 1) / 2);
  });
}

Tensor median_of_all(const Call& call, bool ignores_nan) {
  const Tensor x = flattened(call.tensor("self"));
  // An empty tensor's median is NaN, so it is given one to select.
  const Expr stand_in = is_float(x.dtype()) ? real(NAN, x.dtype()) : lowest_value(x.dtype());
  const Tensor padded = pad(x, {0}, {call.builder().simplify(max(1 - x.size(0), 0))}, stand_in);
  return median_of(Rows(Call(call.builder(), {{"self", padded}})), ignores_nan).front();
}

// The smallest of the most frequent values, at its last position.
Tensors mode(const Call& call) {
  Builder& builder = call.builder();
  const Rows rows(call);
  rows.require_elements();
  const Tensor order = rows.order();
  const Tensor sorted = take_along_last(rows.values(), order);
  const int last = sorted.rank() - 1;
  const Tensor run_starts = scan(Reducer::max, builder.map(sorted.shape(), [&](const Index& i) {
    return select(sorted.at(i) == sorted.at(with(i, last, max(i[last] - 1, 0))), 0, i[last]);
  }));
  const Tensor run_ends =
      arg_reduce(Reducer::max, iota(builder, rows.length()) - run_starts, {last}, KeepDim::no);
  return rows.picks(order, [&](const Index& row) { return run_ends.at(row); });
}

// The value at the fractional place `place` of a sorted row.
Expr value_between(const std::function<Expr(Expr)>& at, Expr place, std::string_view interpolation) {
  const Expr below = floor(place);
  const Expr above = apply(Op::ceil, {place});
  if (interpolation == "lower") return at(below);
  if (interpolation == "higher") return at(above);
  if (interpolation == "nearest") return at(apply(Op::round, {place}));
  expect(interpolation == "linear" || interpolation == "midpoint", "unknown kind of interpolation");
  const Expr weight = interpolation == "linear" ? place - below : real(0.5, place.dtype());
  const Expr gap = at(above) - at(below);
  return select(weight < 0.5, at(below) + weight * gap, at(above) - gap * (1 - weight));
}

Tensor quantile(const Call& call, bool ignores_nan) {
  Builder& builder = call.builder();
  const Rows rows(call);
  const DType type = rows.values().dtype();
  expect(is_float(type), "quantiles need a tensor of floats");
  const Tensor levels = as_tensor(builder, call["q"], type);
  expect_rank(levels, 0, 1, "q");
  rows.require_elements();
  builder.check(levels.shape(), [&](const Index& i) { return levels.at(i) >= 0 && levels.at(i) <= 1; }, {},
                {"quantiles must be between 0 and 1"});
  const Tensor sorted = take_along_last(rows.values(), rows.order());
  const Tensor numbers = rows.numbers();
  const Tensor result = builder.map(joined(levels.shape(), rows.outer()), [&](const Index& i) {
    const Index row = last_of(i, numbers.rank());
    const Expr count = numbers.at(row);
    const Expr place = levels.at(first_of(i, levels.rank())) * cast(max(count - 1, 0), type);
    const auto at = [&](Expr whole) {
      return sorted.at(joined(row, {trusted(cast(whole, DType::i64), rows.length())}));
    };
    const Expr value = value_between(at, place, call.string("interpolation"));
    return ignores_nan ? value : select(count < cast(rows.length(), DType::i64), real(NAN, type), value);
  });
  return reshape(result, joined(levels.shape(), rows.reduced_shape()));
}

}  // namespace

void add_sorting(Registry& registry) {
  registry.add({"sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)",
                "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> "
                "(Tensor values, Tensor indices)"},
               sort);
  registry.add({"argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
                "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor"},
               [](const Call& call) { return sort(call).back(); });
  registry.add("msort(Tensor self) -> Tensor", [](const Call& call) {
    const Rows rows(Call(call.builder(), {{"self", call["self"]}, {"dim", Expr(0)}}));
    return rows.sequences(rows.order()).front();
  });
  registry.add(
      "topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) "
      "-> (Tensor values, Tensor indices)",
      topk);
  registry.add(
      "kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
      kthvalue);
  registry.add("mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)", mode);
  for (const bool ignores_nan : {false, true}) {
    const std::string prefix = ignores_nan ? "nan" : "";
    registry.add(prefix + "median(Tensor self) -> Tensor",
                 [=](const Call& call) { return median_of_all(call, ignores_nan); });
    registry.add(
        prefix + "median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        [=](const Call& call) { return median_of(Rows(call), ignores_nan); });
    for (const char* head : {"quantile(Tensor self, Tensor q", "quantile.scalar(Tensor self, float q"}) {
      registry.add(
          prefix + head + ", int? dim=None, bool keepdim=False, *, str interpolation='linear') -> Tensor",
          [=](const Call& call) { return quantile(call, ignores_nan); });
    }
  }
}

}  // namespace ingot::aten
