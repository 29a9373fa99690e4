// Finding values among others: searchsorted, bucketize, isin and histograms.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/composites/sort.h"

namespace ingot::aten {
namespace {

enum class Side : uint8_t { left, right };

// A bisection over fewer elements than this is unrolled into one kernel; a longer one is a loop.
constexpr int64_t most_unrolled = int64_t{1} << 24;

// Where each of `values` belongs in `sorted`: in its one row, or in the row with the same leading subscripts.
Tensor search(Tensor sorted, Tensor values, Side side) {
  Builder& builder = sorted.builder();
  const Expr length = builder.simplify(sorted.size(-1));
  const Expr start = integer(0, DType::i64);
  const Expr end = cast(length, DType::i64);
  const auto halve = [&](const Index& i, Expr low, Expr high) {
    const Expr middle = apply(Op::shift_right, {low + high, integer(1, DType::i64)});
    const Expr probe = sorted.at(joined(first_of(i, sorted.rank() - 1), {trusted(middle, length)}));
    const Expr is_open = low < high;
    const Expr is_before = side == Side::left ? probe >= values.at(i) : probe > values.at(i);
    const Expr goes_left = when(length > 0, is_before, boolean(true));
    return std::pair{select(is_open && !goes_left, middle + 1, low),
                     select(is_open && goes_left, middle, high)};
  };
  if (const int64_t longest = length.range().high; longest < most_unrolled) {
    return builder.map(values.shape(), [&](const Index& i) {
      std::pair bounds{start, end};
      for (int64_t left = longest; left > 0; left /= 2) bounds = halve(i, bounds.first, bounds.second);
      return bounds.first;
    });
  }
  const auto is_open = [&](const Tensors& state) { return builder.item(state[2], "candidates") > 0; };
  const auto step = [&](const Tensors& state) {
    const auto next = [&](const Index& i) { return halve(i, state[0].at(i), state[1].at(i)); };
    return Tensors{builder.map(values.shape(), [&](const Index& i) { return next(i).first; }),
                   builder.map(values.shape(), [&](const Index& i) { return next(i).second; }),
                   elementwise(state[2], [](Expr left) { return left / 2; })};
  };
  const Tensors initial{full(builder, values.shape(), start), full(builder, values.shape(), end),
                        full(builder, {}, end)};
  return builder.loop(initial, is_open, step).front();
}

Tensor searchsorted(const Call& call, std::string_view sequence) {
  Builder& builder = call.builder();
  const DType type = result_type({call[sequence], call["self"]});
  Tensor sorted = cast(call.tensor(sequence), type);
  const Tensor values = as_tensor(builder, call["self"], type);
  expect_rank(sorted, 1, any_rank, sequence);
  if (sorted.rank() > 1) {
    expect_rank(values, sorted.rank(), sorted.rank(), "self");
    require_same_shape(builder, first_of(sorted.shape(), sorted.rank() - 1),
                       first_of(values.shape(), values.rank() - 1),
                       "the leading sizes of the sequence and of the values");
  }
  if (call.has("sorter")) {
    const Tensor sorter = call.tensor("sorter");
    expect_indices(sorter);
    require_same_shape(builder, sorter.shape(), sorted.shape(),
                       "the sizes of the sorter and of the sequence");
    check_indices(sorter, sorted.size(-1), Negative::refused);
    sorted = take_along_last(sorted, sorter);
  }
  const bool is_right = call.flag("right") || (call.has("side") && call.string("side") == "right");
  return cast(search(sorted, values, is_right ? Side::right : Side::left),
              call.flag("out_int32") ? DType::i32 : DType::i64);
}

Tensor is_among_sorted(Tensor x, Tensor set) {
  Builder& builder = x.builder();
  const Expr count = set.size(0);
  const Tensor sorted = stored(take_along_last(set, argsort(set, false, count)));
  // NaN sorts last, and must compare so for a bisection.
  const Tensor comparable = elementwise(
      sorted, [](Expr value) { return select(is_nan(value), highest_value(value.dtype()), value); });
  const Tensor places = search(comparable, x, Side::left);
  return builder.map(x.shape(), [&](const Index& i) {
    return when(count > 0, sorted.at({trusted(places.at(i), count)}) == x.at(i), boolean(false));
  });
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

Tensor isin(const Call& call) {
  const Value& given = call[call.has("elements") ? "elements" : "element"];
  const Value& wanted = call[call.has("test_elements") ? "test_elements" : "test_element"];
  const DType type = result_type({given, wanted});
  const Tensor x = as_tensor(call.builder(), given, type);
  const Tensor set = flattened(as_tensor(call.builder(), wanted, type));
  const Tensor found = is_among(x, set);
  return call.flag("invert") ? elementwise(found, [](Expr is_in) { return !is_in; }) : found;
}

// The outer edges of a histogram, as expressions of the values' type.
struct Span {
  Expr low, high;
};

Span span_of_data(Tensor x) {
  const auto extreme = [&](Reducer reducer, int if_empty) {
    return select(x.size(0) > 0, reduce(reducer, x, {0}, KeepDim::no).at({}), integer(if_empty, x.dtype()));
  };
  return {extreme(Reducer::min, 0), extreme(Reducer::max, 1)};
}

// Checks the span, and gives a single point `margin` on both sides.
Span usable(Builder& builder, Span span, double margin) {
  const Expr infinity = highest_value(span.low.dtype());
  builder.check(
      {}, [&](const Index&) { return -infinity < span.low && span.low <= span.high && span.high < infinity; },
      {}, {"the range of a histogram must be finite and in order"});
  const Expr is_point = span.low == span.high;
  return {select(is_point, span.low - margin, span.low), select(is_point, span.high + margin, span.high)};
}

Expr bin_count(Builder& builder, Expr bins) {
  builder.require(bins > 0, {"a histogram needs at least one bin, not {}", {bins}});
  return bins;
}

Tensor histc(const Call& call) {
  Builder& builder = call.builder();
  const DType type = call.tensor("self").dtype();
  const DType wide = is_float(type) ? compute_type(type) : DType::f64;
  const Tensor x = cast(flattened(call.tensor("self")), wide);
  const Expr bins = bin_count(builder, call.size("bins"));
  const Span given{cast(call.scalar("min"), wide), cast(call.scalar("max"), wide)};
  const Span span = usable(builder, builder.decide(given.low == given.high) ? span_of_data(x) : given, 1);
  const Tensor counts =
      builder.scatter(zeros(builder, {bins}, DType::i64), x.shape(), {Reducer::sum}, [&](const Index& i) {
        const Expr value = x.at(i);
        const Expr bin = cast((value - span.low) * cast(bins, wide) / (span.high - span.low), DType::i64);
        return Write{{trusted(bin, bins)}, integer(1, DType::i64), value >= span.low && value <= span.high};
      });
  return cast(counts, type);
}

// The edges along `axis` of a histogram of `x`, from a tensor of them or from their number.
Tensor edges_of(const Call& call, const Value& bins, Tensor x, size_t axis) {
  Builder& builder = call.builder();
  if (const auto* edges = bins.as<Tensor>()) {
    expect_rank(*edges, 1, 1, "bins");
    bin_count(builder, edges->size(0) - 1);
    return cast(*edges, x.dtype());
  }
  expect(bins.as<Expr>() && bins.as<Expr>()->dtype() == DType::index, "bins must be integers or tensors");
  const std::vector<double> range = call.has("range") ? call.reals("range") : std::vector<double>();
  expect(range.empty() || range.size() > 2 * axis + 1, "the range needs two numbers for each dimension");
  const Span span =
      usable(builder,
             range.empty() ? span_of_data(x)
                           : Span{real(range[2 * axis], x.dtype()), real(range[2 * axis + 1], x.dtype())},
             0.5);
  const Expr count = bin_count(builder, *bins.as<Expr>()) + 1;
  return builder.map({count},
                     [&](const Index& i) { return evenly_spaced(span.low, span.high, count, i[0]); });
}

Tensor as_density(Tensor counts, const Tensors& edges) {
  const Tensor total = reduce(Reducer::sum, flattened(counts), {0}, KeepDim::no);
  return counts.builder().map(counts.shape(), [&](const Index& i) {
    Expr density = counts.at(i) / total.at({});
    for (size_t axis = 0; axis < edges.size(); ++axis) {
      density = density / (edges[axis].at({i[axis] + 1}) - edges[axis].at({i[axis]}));
    }
    return density;
  });
}

// Counts the rows of `points`. Each bin includes its lower edge, and the last one its upper edge too.
std::pair<Tensor, Tensors> histogram(const Call& call, Tensor points, const Values& bins) {
  Builder& builder = call.builder();
  const DType type = points.dtype();
  expect(is_float(type), "a histogram needs a tensor of floats");
  Tensors edges;
  Tensors places;
  Shape shape;
  for (size_t axis = 0; axis < bins.size(); ++axis) {
    const Tensor x = pick(points, 1, axis);
    edges.push_back(edges_of(call, bins[axis], x, axis));
    places.push_back(search(edges.back(), x, Side::right));
    shape.push_back(edges.back().size(0) - 1);
  }
  const Tensor weights = reshape(call.has("weight") ? cast(call.tensor("weight"), type)
                                                    : full(builder, {points.size(0)}, integer(1, type)),
                                 {points.size(0)});
  const Tensor counts =
      builder.scatter(zeros(builder, shape, type), weights.shape(), {Reducer::sum}, [&](const Index& i) {
        Write write{{}, weights.at(i)};
        for (size_t axis = 0; axis < bins.size(); ++axis) {
          const Expr value = points.at({i[0], axis});
          write.index.push_back(trusted(places[axis].at(i) - 1, shape[axis]));
          write.mask = write.mask && value >= edges[axis].at({0}) && value <= edges[axis].at({shape[axis]});
        }
        return write;
      });
  return {call.flag("density") ? as_density(counts, edges) : counts, edges};
}

Values histogram_of_points(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, any_rank, "self");
  const int64_t rank = call.builder().require_static(x.size(-1), "the number of a histogram's dimensions");
  expect(rank <= 64, "a histogram has too many dimensions");
  const Values bins = call["bins"].as<Values>() ? *call["bins"].as<Values>() : Values(rank, call["bins"]);
  expect(std::ssize(bins) == rank, "there must be bins for each dimension");
  const auto [counts, edges] =
      histogram(call, reshape(x, {product(first_of(x.shape(), x.rank() - 1)), rank}), bins);
  return Values{counts, edges};
}

void add_histograms(Registry& registry) {
  registry.add("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor", histc);
  registry.add(
      {"histogram.bins_tensor(Tensor self, Tensor bins, *, Tensor? weight=None, bool density=False) -> "
       "(Tensor hist, Tensor bin_edges)",
       "histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, Tensor? weight=None, "
       "bool density=False) -> (Tensor hist, Tensor bin_edges)"},
      [](const Call& call) {
        const auto [counts, edges] =
            histogram(call, unsqueeze(flattened(call.tensor("self")), 1), {call["bins"]});
        return Tensors{counts, edges.front()};
      });
  for (const char* head : {"(Tensor self, int[] bins", ".int_bins(Tensor self, int bins",
                           ".TensorList_bins(Tensor self, Tensor[] bins"}) {
    registry.add(
        fmt::format("histogramdd{}, float[]? range=None, Tensor? weight=None, bool density=False) -> "
                    "(Tensor hist, Tensor[] bin_edges)",
                    head),
        histogram_of_points);
  }
  for (const auto& [head, result] : {std::pair{"from_bin_cts(Tensor self, int[] bins", 0},
                                     {"from_bin_tensors(Tensor self, Tensor[] bins", 0},
                                     {"bin_edges(Tensor self, int[] bins", 1}}) {
    registry.add(
        fmt::format("_histogramdd_{}, *, float[]? range=None, Tensor? weight=None, bool density=False) -> {}",
                    head, result == 0 ? "Tensor" : "Tensor[]"),
        [result](const Call& call) { return histogram_of_points(call)[result]; });
  }
}

}  // namespace

void add_searching(Registry& registry) {
  for (const char* kind : {"Tensor", "Scalar"}) {
    registry.add(fmt::format("searchsorted.{0}(Tensor sorted_sequence, {0} self, *, bool out_int32=False, "
                             "bool right=False, str? side=None, Tensor? sorter=None) -> Tensor",
                             kind),
                 [](const Call& call) { return searchsorted(call, "sorted_sequence"); });
    registry.add(fmt::format("bucketize.{0}({0} self, Tensor boundaries, *, bool out_int32=False, "
                             "bool right=False) -> Tensor",
                             kind),
                 [](const Call& call) { return searchsorted(call, "boundaries"); });
  }
  for (const char* head : {"Tensor_Tensor(Tensor elements, Tensor test_elements",
                           "Tensor_Scalar(Tensor elements, Scalar test_element",
                           "Scalar_Tensor(Scalar element, Tensor test_elements"}) {
    registry.add(fmt::format("isin.{}, *, bool assume_unique=False, bool invert=False) -> Tensor", head),
                 isin);
  }
  add_histograms(registry);
}

}  // namespace ingot::aten
