#include "compiler/ops/indexing/counting.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/scan.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Refuses negative elements, and returns the others as int64.
Tensor nonnegative(Tensor x, const Message& why) {
  expect_indices(x);
  const Tensor wide = cast(x, DType::i64);
  const auto element = [&](const Index& i) { return wide.at(i); };
  x.builder().check(x.shape(), [&](const Index& i) { return element(i) >= 0; }, element, why);
  return wide;
}

}  // namespace

Tensor nonzero(Tensor x) {
  const Tensor positions = true_positions(cast(x, DType::boolean));
  return x.builder().map({positions.size(0), x.rank()}, [&](const Index& i) {
    return entry_at(unflatten_index(trusted(positions.at({i[0]}), x.numel()), x.shape()), i[1]);
  });
}

Tensor first_nonzero(Tensor x, Expr size, Expr fill) {
  Builder& builder = x.builder();
  const Tensor flags = cast(flattened(x), DType::boolean);
  const Tensor counts = scan(Reducer::sum, cast(flags, DType::i64));
  const Tensor filler = full(builder, {size, x.rank()}, cast(fill, DType::i64));
  return builder.scatter(filler, {x.numel(), x.rank()}, {.is_unique = true}, [&](const Index& i) {
    const Expr row = counts.at({i[0]}) - 1;
    return Write{.index = {trusted(row, size), i[1]},
                 .value = cast(entry_at(unflatten_index(i[0], x.shape()), i[1]), DType::i64),
                 .mask = flags.at({i[0]}) && row < cast(size, DType::i64)};
  });
}

Tensor repeated_positions(Tensor counts, std::optional<Expr> length) {
  Builder& builder = counts.builder();
  expect_rank(counts, 1, 1, "repeats");
  const Tensor repeats = nonnegative(counts, {"cannot repeat {} times"});
  const Tensor sum = reduce(Reducer::sum, repeats, {0}, KeepDim::no);
  const Expr total = length ? *length : builder.item(sum, "repeats", {.low = 0});
  if (length) {
    const auto actual = [&](const Index&) { return sum.at({}); };
    builder.check({}, [&](const Index& i) { return actual(i) == cast(total, DType::i64); }, actual,
                  {"the repeats add up to {}, but output_size is {}", {total}});
  }
  // A position's value is the number of runs that have ended by then.
  const Tensor ends = scan(Reducer::sum, repeats);
  const Tensor endings =
      builder.scatter(zeros(builder, {total}, DType::i64), ends.shape(), {Reducer::sum}, [&](const Index& i) {
        const Expr end = ends.at(i);
        return Write{
            {trusted(end, total)}, integer(1, DType::i64), end >= 0 && end < cast(total, DType::i64)};
      });
  return scan(Reducer::sum, endings);
}

Tensor tally(Builder& builder, Expr count, Expr bins,
             const std::function<std::pair<Expr, Expr>(Expr)>& event) {
  // Each chunk has bins of its own, so threads do not contend for them.
  constexpr int64_t shortest_chunk = 16384, events_for_bin = 16;
  const Expr chunks = max(count / max(events_for_bin * bins, shortest_chunk), 1),
             length = ceil_div(count, chunks);
  const Tensor partial = builder.scatter(
      zeros(builder, {chunks, bins}, DType::i64), {chunks, length}, {Reducer::sum}, [&](const Index& i) {
        const Expr position = i[0] * length + i[1];
        const auto [bin, counts] = event(position);
        const Expr is_event = position < count;
        return Write{{i[0], trusted(when(is_event, bin, integer(0, bin.dtype())), bins)},
                     integer(1, DType::i64),
                     when(is_event, counts, boolean(false))};
      });
  return reduce(Reducer::sum, partial, {0}, KeepDim::no);
}

Tensor bincount(Tensor values, std::optional<Tensor> weights, Expr fewest) {
  Builder& builder = values.builder();
  expect_rank(values, 1, 1, "input");
  expect_indices(values);
  const Tensor x = cast(values, DType::i64);
  // Beside the maximum, the minimum costs no pass of its own.
  nonnegative(reduce(Reducer::min, x, {0}, KeepDim::no), {"cannot count the negative value {}"});
  builder.require(fewest >= 0, {"minlength must not be negative, but is {}", {fewest}});
  const Tensor needed = elementwise(reduce(Reducer::max, x, {0}, KeepDim::no), [&](Expr largest) {
    return max(largest, cast(fewest - 1, DType::i64)) + 1;
  });
  const Expr bins = builder.item(needed, "bins", {.low = 0});
  if (!weights)
    return tally(builder, x.size(0), bins, [&](Expr i) { return std::pair(x.at({i}), bins > 0); });
  require_same_shape(builder, weights->shape(), x.shape(), "the numbers of weights and of values");
  return builder.scatter(
      zeros(builder, {bins}, weights->dtype()), x.shape(), {Reducer::sum},
      [&](const Index& i) { return Write{{trusted(x.at(i), bins)}, weights->at(i), bins > 0}; });
}

}  // namespace ingot
