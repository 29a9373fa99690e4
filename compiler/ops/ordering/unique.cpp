#include "compiler/ops/ordering/unique.h"

#include "compiler/ops/composites/scan.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

struct Ordered {
  Tensor rows, order;
};

// The order that sorts a matrix's rows: a stable sort by each column, from the last to the first.
Tensor row_order(Tensor rows) {
  Builder& builder = rows.builder();
  const Expr count = rows.size(0);
  const auto has_columns = [&](Expr turn, const Tensors&) { return turn < rows.size(1); };
  const auto sort_by_column = [&](Expr turn, const Tensors& order) {
    const Tensor keys = take_at(pick(rows, 1, rows.size(1) - 1 - turn), 0, order[0]);
    return Tensors{take_at(order[0], 0, sort_rows(keys, false, count).positions)};
  };
  return builder.loop({iota(builder, count)}, has_columns, sort_by_column).front();
}

Ordered in_order(Tensor rows) {
  if (rows.size(1).is(1)) {
    const SortedRows sorted = sort_rows(pick(rows, 1, 0), false, rows.size(0));
    return {unsqueeze(sorted.values, 1), sorted.positions};
  }
  const Tensor order = row_order(rows);
  return {take_at(rows, 0, order), order};
}

}  // namespace

UniqueSlices unique(Tensor input, const UniqueOptions& options) {
  Builder& builder = input.builder();
  const bool is_whole = !options.axis;
  const Tensor x = is_whole ? flattened(input) : with_rank(input, 1);
  const int axis = options.axis.value_or(0);
  const Expr count = x.size(axis);
  const Tensor rows = reshape(move_axis(x, axis, 0), {count, product(without(x.shape(), axis))});
  const Ordered ordered = options.among == Among::all ? in_order(rows) : Ordered{rows, iota(builder, count)};
  const Tensor sorted = ordered.rows, order = ordered.order;
  const Tensor differs =
      builder.reduce(Reducer::max, {count}, {rows.size(1)}, [&](const Index& i, const Index& column) {
        return sorted.at({i[0], column[0]}) != sorted.at({max(i[0] - 1, 0), column[0]});
      });
  const Tensor is_first = builder.map({count}, [&](const Index& i) { return i[0] == 0 || differs.at(i); });
  const Tensor starts = true_positions(is_first);

  const Shape kept = joined(starts.shape(), without(x.shape(), axis));
  UniqueSlices results{move_axis(reshape(take_at(sorted, 0, starts), kept), 0, axis)};
  if (options.wants_inverse) {
    const Tensor seen = scan(Reducer::sum, cast(is_first, DType::i64));
    const Tensor inverse =
        builder.scatter(zeros(builder, {count}, DType::i64), {count}, {.is_unique = true},
                        [&](const Index& i) { return Write{{trusted(order.at(i), count)}, seen.at(i) - 1}; });
    results.inverse = is_whole ? reshape(inverse, input.shape()) : inverse;
  }
  if (options.wants_counts) {
    results.counts = builder.map(starts.shape(), [&](const Index& i) {
      return when(i[0] + 1 < starts.size(0), starts.at({i[0] + 1}), cast(count, DType::i64)) - starts.at(i);
    });
  }
  return results;
}

}  // namespace ingot
