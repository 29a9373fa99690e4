// Reductions over axes. A long one with few results is done in chunks, so that it can use many threads.
#include <algorithm>

#include "compiler/expr/interval.h"
#include "compiler/graph/compose.h"
#include "compiler/support/machine.h"

namespace ingot {
namespace {

bool is_among(int axis, const Axes& axes) { return std::ranges::find(axes, axis) != axes.end(); }

Exprs picked(const Exprs& list, const Axes& axes, bool is_reduced) {
  Exprs result;
  for (int i = 0; i < std::ssize(list); ++i) {
    if (is_among(i, axes) == is_reduced) result.push_back(list[i]);
  }
  return result;
}

Exprs kept_of(const Exprs& list, const Axes& axes) { return picked(list, axes, false); }
Exprs reduced_of(const Exprs& list, const Axes& axes) { return picked(list, axes, true); }

Index interleave(const Index& kept, const Index& reduced, const Axes& axes) {
  Index index;
  auto next_kept = kept.begin();
  auto next_reduced = reduced.begin();
  for (int i = 0; i < std::ssize(kept) + std::ssize(reduced); ++i) {
    index.push_back(is_among(i, axes) ? *next_reduced++ : *next_kept++);
  }
  return index;
}

// A result without the reduced axes of `x`, given them back with size 1 if asked.
Tensor with_kept_dims(Tensor result, Tensor x, const Axes& axes, KeepDim keep) {
  if (keep == KeepDim::no) return result;
  const Shape shape = interleave(result.shape(), Shape(x.rank() - result.rank(), 1), axes);
  return view(result, shape, [&](const Index& index) { return kept_of(index, axes); });
}

// One reduced axis, cut into `count` pieces of `length`, the last perhaps shorter.
struct Chunks {
  int position;  // Among the reduced axes.
  Shape whole;   // The reduced sizes.
  Expr length;
  Expr count;

  Shape extents(Expr chunk) const {
    return with(whole, position, min(length, whole[position] - chunk * length));
  }
};

std::optional<Chunks> plan_chunks(Tensor x, const Axes& axes) {
  // A reduction down columns is already vectorised across its results, and its chunks must stay in the cache.
  const bool is_along_rows = is_among(likely_contiguous_axis(x), axes);
  const Costs& costs = *x.builder().graph().costs;
  const int64_t most_results = is_along_rows ? costs.row_chunk_results : costs.column_chunk_results;
  const int64_t chunk_length = is_along_rows ? costs.row_chunk : costs.column_chunk;

  const Shape whole = reduced_of(x.shape(), axes);
  // Short rows are the rule where their number varies, but long columns gain from chunks at any batch size.
  Expr results = product(kept_of(x.shape(), axes));
  if (!is_along_rows && (product(whole) >= 16 * chunk_length).is_true()) results = at_example(results);
  const bool has_few_results =
      !results.is_null() && results.is_constant() && (results <= most_results).is_true();
  if (!has_few_results || product(whole).range().high < 8 * chunk_length) return std::nullopt;
  const auto longest = std::ranges::max_element(
      whole, {}, [](Expr size) { return std::min<int64_t>(size.range().high, 64); });  // The first long one.
  const int position = static_cast<int>(longest - whole.begin());
  const Expr length = max(chunk_length / max(product(without(whole, position)), 1), 1);
  return Chunks{position, whole, length, ceil_div(*longest, length)};
}

// Folds `term` of the elements of each chunk, giving [chunks, kept...].
Tensor reduce_chunks(Reducer reducer, Tensor x, const Axes& axes, const Chunks& chunks,
                     const std::function<Expr(const Index& partial, Expr element)>& term) {
  return x.builder().reduce_ragged(
      reducer, inserted(kept_of(x.shape(), axes), 0, chunks.count),
      [&](const Index& partial) { return chunks.extents(partial[0]); },
      [&](const Index& partial, const Index& within) {
        const Index reduced =
            with(within, chunks.position, partial[0] * chunks.length + within[chunks.position]);
        return term(partial, x.at(interleave(without(partial, 0), reduced, axes)));
      });
}

Tensor reduce_whole(Reducer reducer, Tensor x, const Axes& axes) {
  return x.builder().reduce(
      reducer, kept_of(x.shape(), axes), reduced_of(x.shape(), axes),
      [&](const Index& kept, const Index& reduced) { return x.at(interleave(kept, reduced, axes)); });
}

Tensor divided(Tensor total, Expr count) {
  return elementwise(total, [&](Expr sum) { return sum / cast(count, sum.dtype()); });
}

// The moments of `count` terms from those of their parts, which lie along `axes`.
Moments merged(const Moments& parts, const Axes& axes, Expr count, const Element& count_in) {
  Builder& builder = parts.mean.builder();
  const Shape& shape = parts.mean.shape();
  const Tensor totals = builder.map(shape, [&](const Index& i) { return parts.mean.at(i) * count_in(i); });
  const Tensor mean = divided(reduce_whole(Reducer::sum, totals, axes), count);
  const Tensor shares = builder.map(shape, [&](const Index& i) {
    const Expr shift = parts.mean.at(i) - mean.at(kept_of(i, axes));
    return fma(shift * shift, count_in(i), parts.squared_deviations.at(i));
  });
  return {mean, reduce_whole(Reducer::sum, shares, axes)};
}

// Both passes over a chunk happen while it is in the cache; then the chunks' moments are merged.
Moments moments_by_chunks(Tensor x, const Axes& axes, const Chunks& chunks) {
  Builder& builder = x.builder();
  const auto count_in = [&](const Index& partial) {
    return cast(product(chunks.extents(partial[0])), x.dtype());
  };
  const Tensor sums =
      reduce_chunks(Reducer::sum, x, axes, chunks, [](const Index&, Expr element) { return element; });
  const Tensor means = builder.map(sums.shape(), [&](const Index& i) { return sums.at(i) / count_in(i); });
  const Tensor spreads =
      reduce_chunks(Reducer::sum, x, axes, chunks, [&](const Index& partial, Expr element) {
        const Expr deviation = element - means.at(partial);
        return deviation * deviation;
      });
  return merged({means, spreads}, {0}, product(chunks.whole), count_in);
}

// Where a short axis is the contiguous one, as with groups of channels, vectors run across it and it is
// merged last.
std::optional<Moments> moments_around_short_axis(Tensor x, const Axes& axes) {
  const int contiguous = likely_contiguous_axis(x);
  if (axes.size() < 2 || !is_among(contiguous, axes) || x.size(contiguous).range().high > 64)
    return std::nullopt;
  Axes others = axes;
  std::erase(others, contiguous);
  if (contiguous == x.rank() - 1 || reduced_count(x, others).range().high < 16) return std::nullopt;
  const auto earlier = std::ranges::count_if(others, [&](int axis) { return axis < contiguous; });
  return merged(moments(x, others, KeepDim::no), {contiguous - static_cast<int>(earlier)},
                reduced_count(x, axes),
                [&](const Index&) { return cast(reduced_count(x, others), x.dtype()); });
}

}  // namespace

Expr reduced_count(Tensor x, const Axes& axes) { return product(reduced_of(x.shape(), axes)); }

Tensor reduce(Reducer reducer, Tensor x, const Axes& axes, KeepDim keep) {
  const auto chunks = plan_chunks(x, axes);
  if (!chunks) return with_kept_dims(reduce_whole(reducer, x, axes), x, axes, keep);
  const Tensor partials = reduce_chunks(reducer, cast(x, compute_type(x.dtype())), axes, *chunks,
                                        [](const Index&, Expr element) { return element; });
  return with_kept_dims(cast(reduce_whole(reducer, partials, {0}), x.dtype()), x, axes, keep);
}

Tensor arg_reduce(Reducer reducer, Tensor x, const Axes& axes, KeepDim keep) {
  const Tensor best = reduce(reducer, x, axes, KeepDim::no);
  const Shape extents = reduced_of(x.shape(), axes);
  const DType type = product(extents).range().high < range_of(DType::i32).high ? DType::i32 : DType::i64;
  const Tensor candidates = x.builder().map(x.shape(), [&](const Index& index) {
    const Expr element = x.at(index);
    return select(element == best.at(kept_of(index, axes)) || is_nan(element),
                  cast(flatten_index(reduced_of(index, axes), extents), type), highest_value(type));
  });
  return cast(reduce(Reducer::min, candidates, axes, keep), DType::i64);
}

Moments moments(Tensor x, const Axes& axes, KeepDim keep) {
  x = cast(x, compute_type(x.dtype()));
  Moments result;
  if (const auto around = moments_around_short_axis(x, axes)) {
    result = *around;
  } else if (const auto chunks = plan_chunks(x, axes)) {
    result = moments_by_chunks(x, axes, *chunks);
  } else {
    result.mean = divided(reduce_whole(Reducer::sum, x, axes), reduced_count(x, axes));
    const Tensor squares = elementwise(x, with_kept_dims(result.mean, x, axes, KeepDim::yes),
                                       [](Expr value, Expr mean) { return (value - mean) * (value - mean); });
    result.squared_deviations = reduce_whole(Reducer::sum, squares, axes);
  }
  return {with_kept_dims(result.mean, x, axes, keep),
          with_kept_dims(result.squared_deviations, x, axes, keep)};
}

Tensor softmax(Tensor x, int axis, bool empty_is_zero) {
  x = cast(x, compute_type(x.dtype()));
  // Subtracting the maximum keeps exp from overflowing.
  const Tensor shift = elementwise(reduce(Reducer::max, x, {axis}, KeepDim::yes), [&](Expr top) {
    return empty_is_zero ? select(top == lowest_value(top.dtype()), real(0, top.dtype()), top) : top;
  });
  const Tensor weights = elementwise(x, shift, [](Expr value, Expr top) { return exp(value - top); });
  return weights * elementwise(reduce(Reducer::sum, weights, {axis}, KeepDim::yes), [&](Expr total) {
           return empty_is_zero ? select(total == 0, total, 1 / total) : 1 / total;
         });
}

}  // namespace ingot
