#include "compiler/ops/ordering/searching.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/sort.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// A bisection over fewer elements than this is unrolled into one kernel; a longer one is a loop.
constexpr int64_t most_unrolled = int64_t{1} << 24;

Tensor bisect(Tensor sorted, Tensor values, Ties ties) {
  Builder& builder = sorted.builder();
  const Expr length = builder.simplify(sorted.size(-1));
  const int64_t longest = length.range().high;
  const DType type = longest < most_unrolled ? DType::i32 : DType::i64;
  const Expr start = integer(0, type), end = cast(length, type);
  const auto halve = [&](const Index& i, Expr low, Expr high) {
    const Expr middle = apply(Op::shift_right, {low + high, integer(1, type)});
    const Expr probe = sorted.at(joined(first_of(i, sorted.rank() - 1), {trusted(middle, length)}));
    const Expr is_open = low < high;
    const Expr is_before = ties == Ties::before ? probe >= values.at(i) : probe > values.at(i);
    const Expr goes_left = when(length > 0, is_before, boolean(true));
    return std::pair{select(is_open && !goes_left, middle + 1, low),
                     select(is_open && goes_left, middle, high)};
  };
  if (longest < most_unrolled) {
    return builder.map(values.shape(), [&](const Index& i) {
      std::pair bounds{start, end};
      for (int64_t left = longest; left > 0; left /= 2) bounds = halve(i, bounds.first, bounds.second);
      return cast(bounds.first, DType::i64);
    });
  }
  const auto is_open = [&](Expr turn, const Tensors&) {
    return apply(Op::shift_right, {end, cast(turn, type)}) > 0;
  };
  const auto step = [&](Expr /*turn*/, const Tensors& state) {
    const auto next = [&](const Index& i) { return halve(i, state[0].at(i), state[1].at(i)); };
    return Tensors{builder.map(values.shape(), [&](const Index& i) { return next(i).first; }),
                   builder.map(values.shape(), [&](const Index& i) { return next(i).second; })};
  };
  const Tensors initial{full(builder, values.shape(), start), full(builder, values.shape(), end)};
  return builder.loop(initial, is_open, step).front();
}

Tensor is_among_sorted(Tensor x, Tensor set) {
  Builder& builder = x.builder();
  const Expr count = set.size(0);
  const Tensor sorted = stored(sort_rows(set, false, count).values);
  // NaN sorts last, and must compare so for a bisection.
  const Tensor comparable = elementwise(
      sorted, [](Expr value) { return select(is_nan(value), highest_value(value.dtype()), value); });
  const Tensor places = bisect(comparable, x, Ties::before);
  return builder.map(x.shape(), [&](const Index& i) {
    return when(count > 0, sorted.at({trusted(places.at(i), count)}) == x.at(i), boolean(false));
  });
}

}  // namespace

Tensor search_sorted(Tensor sorted, Tensor values, Ties ties, std::optional<Tensor> sorter) {
  Builder& builder = sorted.builder();
  expect_rank(sorted, 1, any_rank, "the sequence");
  if (sorted.rank() > 1) {
    expect_rank(values, sorted.rank(), sorted.rank(), "the values");
    require_same_shape(builder, first_of(sorted.shape(), sorted.rank() - 1),
                       first_of(values.shape(), values.rank() - 1),
                       "the leading sizes of the sequence and of the values");
  }
  if (sorter) {
    expect_indices(*sorter);
    require_same_shape(builder, sorter->shape(), sorted.shape(),
                       "the sizes of the sorter and of the sequence");
    check_indices(*sorter, sorted.size(-1), Negative::refused);
    sorted = take_along_last(sorted, *sorter);
  }
  return bisect(sorted, values, ties);
}

Tensor is_among(Tensor x, Tensor set) {
  // Up to here, comparing whole vectors with every member beats gathering for a bisection.
  constexpr int64_t most_compared = 128;
  Builder& builder = x.builder();
  if (!builder.proves(set.size(0) <= most_compared) && !builder.proves(x.numel() <= most_compared))
    return is_among_sorted(x, set);
  return builder.reduce(Reducer::max, x.shape(), set.shape(),
                        [&](const Index& i, const Index& member) { return x.at(i) == set.at(member); });
}

}  // namespace ingot
