// Subscripting by tensors of integers and by masks: x[indices] and x[indices] = values.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/indexing/advanced_indexing.h"

namespace ingot::aten {
namespace {

Tensor index_put_of(const Call& call) {
  const Tensor x = call.tensor("self");
  return index_put(x, call.optional_tensors("indices"), as_tensor(call.builder(), call["values"], x.dtype()),
                   call.flag("accumulate"));
}

}  // namespace

void add_indexing(Registry& registry) {
  registry.add(
      {"index.Tensor(Tensor self, Tensor?[] indices) -> Tensor",
       "_unsafe_index.Tensor(Tensor self, Tensor?[] indices) -> Tensor"},
      [](const Call& call) { return indexed(call.tensor("self"), call.optional_tensors("indices")); });
  registry.add(
      {"index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor",
       "_unsafe_index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor",
       "_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, "
       "bool unsafe=False) -> Tensor"},
      index_put_of);
  registry.add("_unsafe_masked_index(Tensor self, Tensor mask, Tensor?[] indices, Scalar fill) -> Tensor",
               [](const Call& call) {
                 return masked_index(call.tensor("self"), call.optional_tensors("indices"),
                                     call.tensor("mask"), call.scalar("fill"));
               });
  registry.add(
      "_unsafe_masked_index_put_accumulate(Tensor self, Tensor mask, Tensor?[] indices, "
      "Tensor values) -> Tensor",
      [](const Call& call) {
        return masked_accumulate(call.tensor("self"), call.optional_tensors("indices"), call.tensor("mask"),
                                 call.tensor("values"));
      });
  registry.add("masked_select(Tensor self, Tensor mask) -> Tensor",
               [](const Call& call) { return masked_select(call.tensor("self"), call.tensor("mask")); });
  registry.add("masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", [](const Call& call) {
    return masked_scatter(call.tensor("self"), call.tensor("mask"), call.tensor("source"));
  });
}

}  // namespace ingot::aten
