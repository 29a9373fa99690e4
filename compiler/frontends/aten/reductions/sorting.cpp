// Sorting, and the statistics that are read from sorted order.
#include "compiler/ops/ordering/sorting.h"

#include <cmath>

#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

Along along_of(const Call& call) {
  const KeepDim keep = call.flag("keepdim") ? KeepDim::yes : KeepDim::no;
  if (!call.has("dim")) return {.keep = keep};
  return {call.axis("dim", call.tensor("self").rank()), keep};
}

Direction direction_of(const Call& call, std::string_view descends) {
  return call.flag(descends) ? Direction::descending : Direction::ascending;
}

Tensors sort_of(const Call& call) {
  const Tensor x = call.tensor("self");
  return sorted(x, call.axis("dim", x.rank()), direction_of(call, "descending"));
}

Tensors topk(const Call& call) {
  const Tensor x = call.tensor("self");
  return top_k(x, call.size("k"), call.axis("dim", x.rank()), direction_of(call, "largest"));
}

Tensor median_of_all(const Call& call, Nans nans) {
  const Tensor x = flattened(call.tensor("self"));
  // An empty tensor's median is NaN, so it is given one to select.
  const Expr stand_in = is_float(x.dtype()) ? real(NAN, x.dtype()) : lowest_value(x.dtype());
  return median(pad(x, {0}, {call.builder().simplify(max(1 - x.size(0), 0))}, stand_in), {}, nans).front();
}

QuantileRule rule_named(std::string_view name) {
  if (name == "lower") return QuantileRule::lower;
  if (name == "higher") return QuantileRule::higher;
  if (name == "nearest") return QuantileRule::nearest;
  if (name == "midpoint") return QuantileRule::midpoint;
  expect(name == "linear", "unknown kind of interpolation");
  return QuantileRule::linear;
}

Tensor quantile_of(const Call& call, Nans nans) {
  const Tensor x = call.tensor("self");
  return quantile(x, as_tensor(call.builder(), call["q"], x.dtype()), along_of(call),
                  rule_named(call.string("interpolation")), nans);
}

}  // namespace

void add_sorting(Registry& registry) {
  registry.add({"sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)",
                "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> "
                "(Tensor values, Tensor indices)"},
               sort_of);
  registry.add({"argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
                "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor"},
               [](const Call& call) { return sort_of(call).back(); });
  registry.add("msort(Tensor self) -> Tensor",
               [](const Call& call) { return sorted(call.tensor("self"), 0, Direction::ascending).front(); });
  registry.add(
      "topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) "
      "-> (Tensor values, Tensor indices)",
      topk);
  registry.add(
      "kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
      [](const Call& call) { return kth_smallest(call.tensor("self"), call.size("k"), along_of(call)); });
  registry.add("mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
               [](const Call& call) { return most_frequent(call.tensor("self"), along_of(call)); });
  for (const Nans nans : {Nans::propagate, Nans::ignored}) {
    const std::string prefix = nans == Nans::ignored ? "nan" : "";
    registry.add(prefix + "median(Tensor self) -> Tensor",
                 [=](const Call& call) { return median_of_all(call, nans); });
    registry.add(
        prefix + "median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        [=](const Call& call) { return median(call.tensor("self"), along_of(call), nans); });
    for (const char* head : {"quantile(Tensor self, Tensor q", "quantile.scalar(Tensor self, float q"}) {
      registry.add(
          prefix + head + ", int? dim=None, bool keepdim=False, *, str interpolation='linear') -> Tensor",
          [=](const Call& call) { return quantile_of(call, nans); });
    }
  }
}

}  // namespace ingot::aten
