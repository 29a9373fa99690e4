// Operators whose result's size depends on the data: nonzero, unique, repeat_interleave and bincount.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/indexing/counting.h"
#include "compiler/ops/ordering/unique.h"

namespace ingot::aten {
namespace {

Tensors nonzero_by_axis(Tensor x) {
  const Tensor table = nonzero(with_rank(x, 1));
  Tensors columns;
  for (int axis = 0; axis < std::max(x.rank(), 1); ++axis) columns.push_back(pick(table, 1, axis));
  return columns;
}

Values distinct(const Call& call, Among among) {
  const Tensor x = call.tensor("self");
  UniqueOptions options{.among = among,
                        .wants_inverse = call.flag("return_inverse"),
                        .wants_counts = call.flag("return_counts")};
  if (call.has("dim")) options.axis = call.axis("dim", x.rank());
  const UniqueSlices found = unique(x, options);
  const auto or_none = [](const std::optional<Tensor>& part) { return part ? Value(*part) : Value(); };
  return {found.values, or_none(found.inverse), or_none(found.counts)};
}

std::optional<Expr> output_size_of(const Call& call) {
  return call.has("output_size") ? std::optional(call.size("output_size")) : std::nullopt;
}

Tensor repeat_interleave(const Call& call) {
  const Tensor x = call.has("dim") ? with_rank(call.tensor("self"), 1) : flattened(call.tensor("self"));
  const int axis = call.has("dim") ? call.axis("dim", x.rank()) : 0;
  if (const auto* repeats = call["repeats"].as<Tensor>()) {
    return take_at(x, axis, repeated_positions(broadcast_to(*repeats, {x.size(axis)}), output_size_of(call)));
  }
  const Expr times = call.size("repeats");
  call.builder().require(times >= 0, {"cannot repeat {} times", {times}});
  const Expr length = x.size(axis) * times;
  if (const auto stated = output_size_of(call))
    call.builder().require_equal(*stated, length, "output_size and the repeated size");
  return view(x, with(x.shape(), axis, length),
              [&](const Index& i) { return with(i, axis, i[axis] / times); });
}

Tensor bincount_of(const Call& call) {
  std::optional<Tensor> weights = call.optional_tensor("weights");
  if (weights && weights->dtype() != DType::f32) weights = cast(*weights, DType::f64);
  return bincount(call.tensor("self"), weights, call.size("minlength"));
}

void add_unique(Registry& registry) {
  registry.add(
      {"_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool return_counts=False) -> "
       "(Tensor, Tensor, Tensor)",
       "unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, "
       "bool return_counts=False) -> (Tensor, Tensor, Tensor)"},
      [](const Call& call) { return distinct(call, Among::all); });
  registry.add("_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
               [](const Call& call) {
                 Values results = distinct(call, Among::all);
                 results.pop_back();
                 return results;
               });
  registry.add({"unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, "
                "int? dim=None) -> (Tensor, Tensor, Tensor)",
                "unique_dim_consecutive(Tensor self, int dim, bool return_inverse=False, "
                "bool return_counts=False) -> (Tensor, Tensor, Tensor)"},
               [](const Call& call) { return distinct(call, Among::neighbours); });
}

}  // namespace

void add_data_dependent(Registry& registry) {
  registry.add({"nonzero(Tensor self) -> Tensor", "argwhere(Tensor self) -> Tensor"},
               [](const Call& call) { return nonzero(call.tensor("self")); });
  registry.add("nonzero_numpy(Tensor self) -> Tensor[]",
               [](const Call& call) { return nonzero_by_axis(call.tensor("self")); });
  registry.add("where(Tensor condition) -> Tensor[]",
               [](const Call& call) { return nonzero_by_axis(call.tensor("condition")); });
  registry.add("nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor",
               [](const Call& call) {
                 return first_nonzero(call.tensor("self"), call.size("size"), call.size("fill_value"));
               });
  add_unique(registry);
  registry.add("repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
               [](const Call& call) {
                 const Tensor repeats = call.tensor("repeats");
                 return cast(repeated_positions(repeats, output_size_of(call)), repeats.dtype());
               });
  registry.add({"repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
                "SymInt? output_size=None) -> Tensor",
                "repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, "
                "SymInt? output_size=None) -> Tensor"},
               repeat_interleave);
  registry.add("bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor", bincount_of);
}

}  // namespace ingot::aten
