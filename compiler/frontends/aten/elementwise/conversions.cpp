// Copies, changes of type, and the passage between tensors and Python numbers.
#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/shapes/bit_casts.h"

namespace ingot::aten {
namespace {

// A model runs on one device and chooses its own layouts, so only the type matters.
Tensor converted(const Call& call) {
  expect(!call.has("layout") || call.string("layout") == "strided", "sparse tensors are not supported");
  const Tensor x = call.tensor(call.has("a") ? "a" : "self");
  return cast(x, call.has("other") ? call.tensor("other").dtype() : call.dtype_or("dtype", x.dtype()));
}

Tensor overwritten(const Call& call, const Value& value) {
  const Tensor self = call.tensor("self");
  return assigned_to(as_tensor(call.builder(), value, self.dtype()), self.shape());
}

Expr item_of(Tensor x) {
  Builder& builder = x.builder();
  return builder.item(x, builder.origin()->node);
}

void add_numbers(Registry& registry) {
  registry.add({"item(Tensor self) -> Scalar", "_local_scalar_dense(Tensor self) -> Scalar"},
               [](const Call& call) { return item_of(call.tensor("self")); });
  registry.add("is_nonzero(Tensor self) -> bool",
               [](const Call& call) { return item_of(cast(call.tensor("self"), DType::boolean)); });
  registry.add({"sym_size.int(Tensor self, int dim) -> SymInt", "size.int(Tensor self, int dim) -> int"},
               [](const Call& call) {
                 const Tensor self = call.tensor("self");
                 expect(self.rank() > 0, "a tensor of rank 0 has no sizes");
                 return call.builder().simplify(self.size(call.axis("dim", self.rank())));
               });
  registry.add({"sym_numel(Tensor self) -> SymInt", "numel(Tensor self) -> int"},
               [](const Call& call) { return call.builder().simplify(call.tensor("self").numel()); });
  registry.add("_shape_as_tensor(Tensor self) -> Tensor", [](const Call& call) {
    const Tensor self = call.tensor("self");
    return call.builder().map({self.rank()}, [&](const Index& i) { return entry_at(self.shape(), i[0]); });
  });
}

}  // namespace

void add_conversions(Registry& registry) {
  registry.add(
      {"to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool copy=False, "
       "MemoryFormat? memory_format=None) -> Tensor(a)",
       "to.device(Tensor(a) self, Device device, ScalarType dtype, bool non_blocking=False, bool copy=False, "
       "MemoryFormat? memory_format=None) -> Tensor(a)",
       "to.other(Tensor(a) self, Tensor other, bool non_blocking=False, bool copy=False, "
       "MemoryFormat? memory_format=None) -> Tensor(a)",
       "to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
       "bool? pin_memory=None, bool non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) "
       "-> Tensor(a)"},
      converted);
  registry.add(
      "_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, "
      "bool? pin_memory=None, bool non_blocking=False, MemoryFormat? memory_format=None) -> Tensor",
      converted);
  registry.add(
      {"type_as(Tensor(a) self, Tensor other) -> Tensor(a)",  // Eager returns `self` if the types agree.
       "to_dense(Tensor self, ScalarType? dtype=None, *, bool? masked_grad=None) -> Tensor",
       "clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
       "contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)",
       "_lazy_clone(Tensor self) -> Tensor", "lift(Tensor self) -> Tensor",
       "data(Tensor(a) self) -> Tensor(a)", "pin_memory(Tensor(a) self, Device? device=None) -> Tensor(a)",
       "prims::convert_element_type(Tensor a, ScalarType dtype) -> Tensor",
       "prims::device_put(Tensor a, Device device, bool non_blocking=False) -> Tensor",
       "prims::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
       "prims::view_of(Tensor(a) a) -> Tensor(a)"},
      converted);
  for (const char* name : {"detach", "alias", "lift_fresh"}) {
    registry.add(fmt::format("{}(Tensor(a) self) -> Tensor(a)", name), converted);
  }
  registry.add("view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)",
               [](const Call& call) { return reinterpreted(call.tensor("self"), call.dtype("dtype")); });

  registry.add("copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor",
               [](const Call& call) { return overwritten(call, call["src"]); });
  registry.add({"fill.Scalar(Tensor self, Scalar value) -> Tensor",
                "fill.Tensor(Tensor self, Tensor value) -> Tensor"},
               [](const Call& call) { return overwritten(call, call["value"]); });
  registry.add("zero(Tensor self) -> Tensor", [](const Call& call) { return overwritten(call, Expr(0)); });
  add_numbers(registry);
}

}  // namespace ingot::aten
