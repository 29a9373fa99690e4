#include "compiler/ops/indexing/embeddings.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Consecutive runs of the `total` indices of a bag operator.
class Bags {
 public:
  Bags(Tensor offsets, bool has_end, Expr total) : bounds_(cast(offsets, DType::i64)), total_(total) {
    Builder& builder = offsets.builder();
    const Expr end = cast(total, DType::i64);
    expect_rank(bounds_, 1, 1, "offsets");
    if (!has_end) bounds_ = pad(bounds_, {0}, {1}, end);
    builder.require(bounds_.size(0) > 0, {"there must be at least one offset"});
    const auto is_valid = [&](const Index& bag) {
      const Expr next = bounds_.at({bag[0] + 1});
      return (bag[0] > 0 || bounds_.at(bag) == 0) && bounds_.at(bag) <= next && next <= end;
    };
    builder.check({count()}, is_valid, [&](const Index& bag) { return bounds_.at(bag); },
                  {"the bag at offset {} is not one of a series that rises from 0 to at most {}", {total}});
  }

  // Folds each bag into a row of `width`. `term` takes an index's position and the column.
  Tensor fold(Reducer reducer, Expr width, const std::function<Expr(Expr, Expr)>& term) const {
    return bounds_.builder().reduce_ragged(
        reducer, {count(), width},
        [&](const Index& i) { return Shape{max(start(i[0] + 1) - start(i[0]), 0)}; },
        [&](const Index& i, const Index& step) { return term(start(i[0]) + step[0], i[1]); });
  }

 private:
  Expr count() const { return bounds_.size(0) - 1; }
  Expr start(Expr bag) const { return trusted(bounds_.at({bag}), total_ + 1); }

  Tensor bounds_;
  Expr total_;
};

}  // namespace

void check_rows(Tensor table, Tensor indices) {
  expect_rank(table, 1, any_rank, "weight");
  expect_indices(indices);
  check_indices(indices, table.size(0), Negative::refused);
}

Tensor embedding(Tensor table, Tensor indices) {
  check_rows(table, indices);
  return take_at(table, 0, indices);
}

Tensor one_hot(Tensor x, std::optional<Expr> classes) {
  Builder& builder = x.builder();
  expect_indices(x);
  if (!classes) {
    builder.require(x.numel() > 0, {"the number of classes cannot be inferred from an empty tensor"});
    classes =
        builder.item(reduce(Reducer::max, flattened(x), {0}, KeepDim::no), "largest_class", {.low = 0}) + 1;
  }
  check_indices(x, *classes, Negative::refused);
  return builder.map(joined(x.shape(), {*classes}), [&](const Index& i) {
    return cast(x.at(first_of(i, x.rank())) == cast(i.back(), x.dtype()), DType::i64);
  });
}

Tensor embedding_bag(Tensor table, Tensor indices, Tensor offsets, const BagOptions& options) {
  const std::optional<Tensor>& weights = options.weights;
  expect_rank(indices, 1, 1, "indices");
  expect_rank(table, 2, 2, "weight");
  expect(is_float(table.dtype()), "the table must hold floats");
  check_rows(table, indices);
  const Tensor scales = weights ? reshape(*weights, indices.shape()) : Tensor();
  const auto counts = [&](Expr at) {
    return options.skipped_row < 0 ||
           cast(indices.at({at}), DType::i64) != cast(options.skipped_row, DType::i64);
  };

  const DType wide = compute_type(table.dtype());
  const Reducer reducer = options.mode == BagMode::max ? Reducer::max : Reducer::sum;
  const Bags bags(offsets, options.has_last_offset, indices.size(0));
  Tensor result = bags.fold(reducer, table.size(1), [&](Expr at, Expr column) {
    const Expr value = cast(table.at({trusted(indices.at({at}), table.size(0)), column}), wide);
    return select(counts(at), weights ? value * cast(scales.at({at}), wide) : value,
                  identity_of(reducer, wide));
  });
  if (options.mode != BagMode::sum) {
    const Tensor sizes =
        bags.fold(Reducer::sum, 1, [&](Expr at, Expr) { return cast(counts(at), DType::i64); });
    result = elementwise(result, sizes, [&](Expr value, Expr size) {
      return select(size == 0, integer(0, wide),
                    options.mode == BagMode::mean ? value / cast(size, wide) : value);
    });
  }
  return cast(result, table.dtype());
}

}  // namespace ingot
