// Finding values among others: searchsorted, bucketize, isin and histograms.
#include "compiler/ops/ordering/searching.h"

#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/ordering/histograms.h"

namespace ingot::aten {
namespace {

Tensor searchsorted(const Call& call, std::string_view sequence) {
  const DType type = result_type({call[sequence], call["self"]});
  const Tensor sorted = cast(call.tensor(sequence), type);
  const Tensor values = as_tensor(call.builder(), call["self"], type);
  const bool is_right = call.flag("right") || (call.has("side") && call.string("side") == "right");
  return cast(
      search_sorted(sorted, values, is_right ? Ties::after : Ties::before, call.optional_tensor("sorter")),
      call.flag("out_int32") ? DType::i32 : DType::i64);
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

Tensor histc(const Call& call) {
  const DType type = call.tensor("self").dtype();
  const DType wide = is_float(type) ? compute_type(type) : DType::f64;
  const Tensor x = cast(flattened(call.tensor("self")), wide);
  const BinRange given{cast(call.scalar("min"), wide), cast(call.scalar("max"), wide)};
  const bool has_range = !call.builder().decide(given.low == given.high);
  return cast(even_histogram(x, call.size("bins"), has_range ? std::optional(given) : std::nullopt), type);
}

// From a tensor of edges, or from their number and the call's range along `axis`.
Bins bins_of(const Call& call, const Value& given, size_t axis, DType type) {
  if (const auto* edges = given.as<Tensor>()) return {.edges = *edges};
  expect(given.as<Expr>() && given.as<Expr>()->dtype() == DType::index, "bins must be integers or tensors");
  const std::vector<double> range = call.has("range") ? call.reals("range") : std::vector<double>();
  expect(range.empty() || range.size() > 2 * axis + 1, "the range needs two numbers for each dimension");
  Bins bins{.count = *given.as<Expr>()};
  if (!range.empty()) bins.range = {real(range[2 * axis], type), real(range[2 * axis + 1], type)};
  return bins;
}

Histogram histogram_of(const Call& call, Tensor points, const Values& given) {
  expect(is_float(points.dtype()), "a histogram needs a tensor of floats");
  std::vector<Bins> bins;
  for (const Value& each : given) bins.push_back(bins_of(call, each, bins.size(), points.dtype()));
  Histogram result = histogram(points, bins, call.optional_tensor("weight"));
  if (call.flag("density")) result.counts = density_of(result);
  return result;
}

Values histogram_of_points(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, any_rank, "self");
  const int64_t rank = call.builder().require_static(x.size(-1), "the number of a histogram's dimensions");
  expect(rank <= 64, "a histogram has too many dimensions");
  const Values bins = call["bins"].as<Values>() ? *call["bins"].as<Values>() : Values(rank, call["bins"]);
  expect(std::ssize(bins) == rank, "there must be bins for each dimension");
  const auto [counts, edges] =
      histogram_of(call, reshape(x, {product(first_of(x.shape(), x.rank() - 1)), rank}), bins);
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
            histogram_of(call, unsqueeze(flattened(call.tensor("self")), 1), {call["bins"]});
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
