#include "compiler/ops/images/pooling.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"
#include "compiler/support/machine.h"

namespace ingot {
namespace {

// The windows along one axis.
struct Windows {
  Expr count, most_taps;
  std::function<Expr(Expr window)> taps;
  std::function<Expr(Expr window, Expr tap)> position;
  bool may_overhang = false;
  bool masks_taps = false;  // Then every window's loop takes `most_taps`, so that it can be unrolled.
};

// Windows over the last axes of `x`.
struct Pool {
  Tensor x;
  std::vector<Windows> axes = {};
  bool goes_by_axis = false;

  int rank() const { return static_cast<int>(axes.size()); }
  int leading() const { return x.rank() - rank(); }

  Shape taps(const Index& i) const {
    Shape taps;
    for (int axis = 0; axis < rank(); ++axis) taps.push_back(axes[axis].taps(i[leading() + axis]));
    return taps;
  }

  Shape shape() const {
    Shape shape = first_of(x.shape(), leading());
    for (const Windows& windows : axes) shape.push_back(windows.count);
    return shape;
  }

  // The element of `x` under a tap, and whether there is one.
  std::pair<Index, Expr> locate(Index window, const Index& tap) const {
    Expr is_inside = boolean(true);
    for (int axis = 0; axis < rank(); ++axis) {
      Expr& position = window[leading() + axis];
      if (axes[axis].masks_taps) is_inside = is_inside && tap[axis] < axes[axis].taps(position);
      position = axes[axis].position(position, tap[axis]);
      if (axes[axis].may_overhang)
        is_inside = is_inside && position >= 0 && position < x.size(leading() + axis);
    }
    return {window, is_inside};
  }

  // Folds `term` of each element that lies in the window and in `x`.
  Tensor fold(Reducer reducer,
              const std::function<Expr(const Index& window, const Index& source)>& term) const {
    return x.builder().reduce_ragged(
        reducer, shape(),
        [&](const Index& i) {
          Shape extents = taps(i);
          for (int axis = 0; axis < rank(); ++axis)
            if (axes[axis].masks_taps) extents[axis] = axes[axis].most_taps;
          return extents;
        },
        [&](const Index& i, const Index& tap) {
          const auto [source, is_inside] = locate(i, tap);
          const Expr value = term(i, source);
          return when(is_inside, value, identity_of(reducer, value.dtype()));
        });
  }

  // Folds the elements themselves, as `type`.
  Tensor fold_as(DType type, Reducer reducer) const {
    if (!goes_by_axis)
      return fold(reducer, [&](const Index&, const Index& source) { return cast(x.at(source), type); });
    Tensor folded = x;
    for (int axis = 0; axis < rank(); ++axis) {
      Pool one{folded, {axes[axis]}};
      for (const Expr size : last_of(x.shape(), rank() - 1 - axis)) {
        one.axes.push_back({.count = size,
                            .most_taps = 1,
                            .taps = [](Expr) { return Expr(1); },
                            .position = [](Expr window, Expr) { return window; }});
      }
      folded = one.fold_as(type, reducer);
    }
    return folded;
  }
};

// Whether windows overlap enough to repay storing the fold along each axis.
bool gains_from_going_by_axis(const Slides& slides) {
  constexpr double pass = 6;  // As many taps cost what it does to store an element and load it again.
  double at_once = 1, by_axis = -pass, elements = 1;
  for (const Slide& slide : slides) {
    if (!slide.size.is_constant() || !slide.stride.is_constant()) return false;
    const auto size = static_cast<double>(slide.size.range().low);
    elements /= static_cast<double>(slide.stride.range().low);
    at_once *= size;
    by_axis += elements * size + pass;
  }
  return slides.size() > 1 && by_axis < at_once * elements;
}

void require_poolable(Tensor x, int rank, bool may_be_empty = false) {
  expect_rank(x, rank, any_rank, "input");
  for (const Expr size : last_of(x.shape(), may_be_empty ? 0 : rank)) {
    x.builder().require(size > 0, {"cannot pool over an empty dimension"});
  }
}

Pool sliding_pool(Tensor x, const Pooling& pooling) {
  const auto& [slides, rounds_up] = pooling;
  const int rank = static_cast<int>(slides.size());
  require_poolable(x, rank);
  Pool pool{x};
  for (int axis = 0; axis < rank; ++axis) {
    const Slide slide = slides[axis];
    pool.axes.push_back({.count = slide.count(x.builder(), x.size(axis - rank), rounds_up),
                         .most_taps = slide.size,
                         .taps = [slide](Expr) { return slide.size; },
                         .position = [slide](Expr window, Expr tap) { return slide.position(window, tap); },
                         .may_overhang = rounds_up || !slide.padding.is(0)});
  }
  pool.goes_by_axis = gains_from_going_by_axis(slides);
  return pool;
}

Windows adaptive_windows(Builder& builder, Expr size, Expr count, bool lies_along_rows) {
  const Expr parts = builder.simplify(max(count, 1)), most_taps = size / parts + 2;
  if (builder.proves(size % parts == 0)) {
    return {.count = count,
            .most_taps = size / parts,
            .taps = [=](Expr) { return size / parts; },
            .position = [=](Expr window, Expr tap) { return window * (size / parts) + tap; }};
  }
  // A table saves the divisions that are slow: by a variable, and in vectors.
  using OfWindow = std::function<Expr(Expr)>;
  const auto tabled = [&](Expr limit, const OfWindow& formula) -> OfWindow {
    if (size.is_constant() && parts.is_constant() && !lies_along_rows) return formula;
    const Tensor table =
        stored(builder.map({count}, [&](const Index& i) { return cast(formula(i[0]), DType::i64); }));
    return [=](Expr window) { return trusted(table.at({window}), limit); };
  };
  const OfWindow start = tabled(size, [=](Expr window) { return window * size / parts; });
  return {.count = count,
          .most_taps = most_taps,
          .taps = tabled(
              most_taps + 1,
              [=](Expr window) { return ceil_div((window + 1) * size, parts) - window * size / parts; }),
          .position = [=](Expr window, Expr tap) { return start(window) + tap; },
          .masks_taps = lies_along_rows && (most_taps <= builder.graph().costs->unrolled_terms).is_true()};
}

Pool adaptive_pool(Tensor x, const Shape& counts, Reducer reducer) {
  Builder& builder = x.builder();
  const int rank = static_cast<int>(counts.size());
  // A global average is a mean, which is NaN for no elements.
  require_poolable(x, rank, reducer == Reducer::sum && product(counts).is(1));
  const bool has_rows = likely_contiguous_axis(x) == x.rank() - 1;
  Pool pool{x};
  for (int axis = 0; axis < rank; ++axis)
    pool.axes.push_back(
        adaptive_windows(builder, x.size(axis - rank), counts[axis], has_rows && axis == rank - 1));
  // Uneven windows along rows need gathers, so the other axes go first.
  pool.goes_by_axis =
      has_rows && rank > 1 && !builder.proves(x.size(-1) % builder.simplify(max(counts.back(), 1)) == 0);
  return pool;
}

Tensor maxima(const Pool& pool) { return pool.fold_as(pool.x.dtype(), Reducer::max); }

Tensors maxima_with_indices(const Pool& pool) {
  const Tensor values = maxima(pool);
  // A NaN's key is its position's complement, so that the smallest key is the one wanted.
  const Tensor keys = pool.fold(Reducer::min, [&](const Index& window, const Index& source) {
    const Expr value = pool.x.at(source);
    const Expr position =
        cast(flatten_index(last_of(source, pool.rank()), last_of(pool.x.shape(), pool.rank())), DType::i64);
    return select(is_nan(value), -1 - position,
                  select(value == values.at(window), position, highest_value(DType::i64)));
  });
  return {values, elementwise(keys, [](Expr key) { return select(key < 0, -1 - key, key); })};
}

// The gradient of `averages`: each window's is shared among its elements.
Tensor spread(const Pool& pool, const Element& divisor, Tensor gradient) {
  Builder& builder = pool.x.builder();
  require_same_shape(builder, gradient.shape(), pool.shape(), "the sizes of the gradient and of the result");
  const DType wide = compute_type(gradient.dtype());
  Shape domain = pool.shape();
  for (const Windows& windows : pool.axes) domain.push_back(windows.most_taps);
  const Tensor sums =
      builder.scatter(zeros(builder, pool.x.shape(), wide), domain, {Reducer::sum}, [&](const Index& i) {
        const Index window = first_of(i, pool.x.rank());
        const Index tap = last_of(i, pool.rank());
        auto [source, exists] = pool.locate(window, tap);
        for (int axis = 0; axis < pool.rank(); ++axis) exists = exists && tap[axis] < pool.taps(window)[axis];
        return Write{source, cast(gradient.at(window), wide) / cast(divisor(window), wide), exists};
      });
  return cast(sums, gradient.dtype());
}

Tensor averages(const Pool& pool, const Element& divisor) {
  const DType type = pool.x.dtype();
  const DType wide = is_float(type) ? compute_type(type) : DType::i64;
  const Tensor sums = pool.fold_as(wide, Reducer::sum);
  return pool.x.builder().map(sums.shape(), [&](const Index& i) {
    return cast(apply(Op::div, {sums.at(i), cast(divisor(i), wide)}), type);
  });
}

// The result refers to the arguments, as does that of `tap_counts`.
Element divisors(const Pool& pool, const Pooling& pooling, const Divisor& divisor) {
  expect(divisor.fixed != 0, "the divisor must not be zero");
  return [&](const Index& i) -> Expr {
    if (divisor.fixed) return *divisor.fixed;
    Exprs counted = pool.taps(i);
    for (int axis = 0; axis < pool.rank(); ++axis) {
      const Slide& slide = pooling.slides[axis];
      if (!pooling.rounds_up && (divisor.counts_padding || slide.padding.is(0))) continue;
      const Expr margin = divisor.counts_padding ? slide.padding : 0;
      const Expr start = slide.position(i[pool.leading() + axis], 0);
      counted[axis] = min(start + slide.size, pool.x.size(axis - pool.rank()) + margin) - max(start, -margin);
    }
    return product(counted);
  };
}

Element tap_counts(const Pool& pool) {
  return [&](const Index& i) { return product(pool.taps(i)); };
}

}  // namespace

Tensor max_pool(Tensor x, const Pooling& pooling) { return maxima(sliding_pool(x, pooling)); }

Tensors max_pool_with_indices(Tensor x, const Pooling& pooling) {
  return maxima_with_indices(sliding_pool(x, pooling));
}

Tensor average_pool(Tensor x, const Pooling& pooling, const Divisor& divisor) {
  const Pool pool = sliding_pool(x, pooling);
  return averages(pool, divisors(pool, pooling, divisor));
}

Tensor average_pool_gradient(Tensor gradient, Tensor x, const Pooling& pooling, const Divisor& divisor) {
  const Pool pool = sliding_pool(x, pooling);
  return spread(pool, divisors(pool, pooling, divisor), gradient);
}

Tensors adaptive_max_pool(Tensor x, const Shape& counts) {
  return maxima_with_indices(adaptive_pool(x, counts, Reducer::max));
}

Tensor adaptive_average_pool(Tensor x, const Shape& counts) {
  const Pool pool = adaptive_pool(x, counts, Reducer::sum);
  return averages(pool, tap_counts(pool));
}

Tensor adaptive_average_pool_gradient(Tensor gradient, Tensor x, int rank) {
  const Pool pool = adaptive_pool(x, last_of(with_rank(gradient, rank).shape(), rank), Reducer::sum);
  return spread(pool, tap_counts(pool), gradient);
}

}  // namespace ingot
