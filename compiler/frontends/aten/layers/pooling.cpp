// Maximum and average pooling, over fixed or adaptive windows.
#include "compiler/frontends/aten/layers/windows.h"

namespace ingot::aten {
namespace {

// The windows along one axis.
struct Windows {
  Expr count, most_taps;
  std::function<Expr(Expr window)> taps;
  std::function<Expr(Expr window, Expr tap)> position;
  bool may_overhang = false;
};

// Windows over the last axes of `x`.
struct Pool {
  Tensor x;
  std::vector<Windows> axes = {};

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
        reducer, shape(), [&](const Index& i) { return taps(i); },
        [&](const Index& i, const Index& tap) {
          const auto [source, is_inside] = locate(i, tap);
          const Expr value = term(i, source);
          return when(is_inside, value, identity_of(reducer, value.dtype()));
        });
  }
};

Tensor pooled_input(const Call& call, int rank, bool may_be_empty = false) {
  const Tensor x = call.tensor("self");
  expect_rank(x, rank, any_rank, "self");
  for (const Expr size : last_of(x.shape(), may_be_empty ? 0 : rank)) {
    call.builder().require(size > 0, {"cannot pool over an empty dimension"});
  }
  return x;
}

Pool sliding_pool(const Call& call, const Slides& slides) {
  const int rank = static_cast<int>(slides.size());
  const bool rounds_up = call.flag("ceil_mode");
  Pool pool{pooled_input(call, rank)};
  for (int axis = 0; axis < rank; ++axis) {
    const Slide slide = slides[axis];
    pool.axes.push_back({.count = slide.count(call.builder(), pool.x.size(axis - rank), rounds_up),
                         .most_taps = slide.size,
                         .taps = [slide](Expr) { return slide.size; },
                         .position = [slide](Expr window, Expr tap) { return slide.position(window, tap); },
                         .may_overhang = rounds_up || !slide.padding.is(0)});
  }
  return pool;
}

Pool adaptive_pool(const Call& call, int rank, Reducer reducer) {
  Builder& builder = call.builder();
  const Exprs counts = call.has("grad_output")
                           ? last_of(with_rank(call.tensor("grad_output"), rank).shape(), rank)
                           : per_axis(call, "output_size", rank);
  // A global average is a mean, which is NaN for no elements.
  Pool pool{pooled_input(call, rank, reducer == Reducer::sum && product(counts).is(1))};
  for (int axis = 0; axis < rank; ++axis) {
    const Expr size = pool.x.size(axis - rank);
    const Expr parts = builder.simplify(max(counts[axis], 1));
    const bool divides = builder.proves(size % parts == 0);
    const auto start = [=](Expr window) { return divides ? window * (size / parts) : window * size / parts; };
    pool.axes.push_back({.count = counts[axis],
                         .most_taps = size / parts + (divides ? 0 : 2),
                         .taps =
                             [=](Expr window) {
                               return divides ? size / parts
                                              : ceil_div((window + 1) * size, parts) - start(window);
                             },
                         .position = [=](Expr window, Expr tap) { return start(window) + tap; }});
  }
  return pool;
}

Slides pooling_slides(const Call& call, int rank) {
  return slides_of(call, per_axis(call, "kernel_size", rank));
}

Tensor maxima(const Pool& pool) {
  return pool.fold(Reducer::max, [&](const Index&, const Index& source) { return pool.x.at(source); });
}

// Each index is the row-major position in its plane of the first maximum, or of the last NaN.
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

// The averages, or their gradient if the call has one.
Tensor averages(const Call& call, const Pool& pool, const Element& divisor) {
  if (call.has("grad_output")) return spread(pool, divisor, call.tensor("grad_output"));
  const DType type = pool.x.dtype();
  const DType wide = is_float(type) ? compute_type(type) : DType::i64;
  const Tensor sums = pool.fold(
      Reducer::sum, [&](const Index&, const Index& source) { return cast(pool.x.at(source), wide); });
  return pool.x.builder().map(sums.shape(), [&](const Index& i) {
    return cast(apply(Op::div, {sums.at(i), cast(divisor(i), wide)}), type);
  });
}

Tensor average_pool(const Call& call, int rank) {
  const Slides slides = pooling_slides(call, rank);
  const Pool pool = sliding_pool(call, slides);
  if (call.has("divisor_override")) {
    const Expr divisor = call.integer("divisor_override");
    expect(!divisor.is(0), "the divisor must not be zero");
    return averages(call, pool, [&](const Index&) { return divisor; });
  }
  const bool counts_padding = call.flag("count_include_pad");
  const bool rounds_up = call.flag("ceil_mode");
  return averages(call, pool, [&](const Index& i) {
    Exprs counted = pool.taps(i);
    for (int axis = 0; axis < rank; ++axis) {
      const Slide& slide = slides[axis];
      if (!rounds_up && (counts_padding || slide.padding.is(0))) continue;
      const Expr margin = counts_padding ? slide.padding : 0;
      const Expr start = slide.position(i[pool.leading() + axis], 0);
      counted[axis] = min(start + slide.size, pool.x.size(axis - rank) + margin) - max(start, -margin);
    }
    return product(counted);
  });
}

Tensor adaptive_average_pool(const Call& call, int rank) {
  const Pool pool = adaptive_pool(call, rank, Reducer::sum);
  return averages(call, pool, [&](const Index& i) { return product(pool.taps(i)); });
}

void add_pools(Registry& registry, int rank) {
  const std::string window =
      fmt::format("(Tensor self, int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0", rank);
  const std::string dilated = fmt::format("{}, int[{}] dilation=1, bool ceil_mode=False)", window, rank);
  registry.add(fmt::format("max_pool{}d{} -> Tensor", rank, dilated),
               [rank](const Call& call) { return maxima(sliding_pool(call, pooling_slides(call, rank))); });
  registry.add(fmt::format("max_pool{}d_with_indices{} -> (Tensor, Tensor)", rank, dilated),
               [rank](const Call& call) {
                 return maxima_with_indices(sliding_pool(call, pooling_slides(call, rank)));
               });
  registry.add(fmt::format("avg_pool{}d{}, bool ceil_mode=False, bool count_include_pad=True{}) -> Tensor",
                           rank, window, rank == 1 ? "" : ", int? divisor_override=None"),
               [rank](const Call& call) { return average_pool(call, rank); });

  const std::string adaptive = fmt::format("pool{0}d(Tensor self, SymInt[{0}] output_size)", rank);
  registry.add(fmt::format("adaptive_max_{} -> (Tensor, Tensor)", adaptive), [rank](const Call& call) {
    return maxima_with_indices(adaptive_pool(call, rank, Reducer::max));
  });
  const Function average = [rank](const Call& call) { return adaptive_average_pool(call, rank); };
  registry.add(fmt::format("adaptive_avg_{} -> Tensor", adaptive), average);
  if (rank > 1) registry.add(fmt::format("_adaptive_avg_{} -> Tensor", adaptive), average);
}

}  // namespace

void add_pooling(Registry& registry) {
  registry.add(
      "avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] stride, "
      "int[2] padding, bool ceil_mode, bool count_include_pad, int? divisor_override) -> Tensor",
      [](const Call& call) { return average_pool(call, 2); });
  registry.add("_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor",
               [](const Call& call) { return adaptive_average_pool(call, 2); });
  for (const int rank : {1, 2, 3}) add_pools(registry, rank);
}

}  // namespace ingot::aten
