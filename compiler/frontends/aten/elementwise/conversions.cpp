// Copies, changes of type, and the passage between tensors and Python numbers.
#include "compiler/frontends/aten/elementwise/conversions.h"

#include "compiler/frontends/aten/shape_operators.h"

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

DType unsigned_type(int bytes) {
  return bytes == 1 ? DType::u8 : bytes == 2 ? DType::u16 : bytes == 4 ? DType::u32 : DType::u64;
}

Expr to_bits(Expr value) {
  const DType type = unsigned_type(byte_size(value.dtype()));
  return value.dtype() == DType::boolean ? cast(value, type) : bit_cast(value, type);
}

Expr from_bits(Expr bits, DType type) {
  const Expr exact = cast(bits, unsigned_type(byte_size(type)));
  return type == DType::boolean ? cast(exact, type) : bit_cast(exact, type);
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

Tensor reinterpreted(Tensor x, DType type) {
  if (x.dtype() == type) return x;
  const int from = byte_size(x.dtype());
  const int to = byte_size(type);
  if (from == to) return elementwise(x, [&](Expr value) { return from_bits(to_bits(value), type); });
  expect(x.rank() > 0, "a tensor of rank 0 cannot be viewed as a type of another size");
  Builder& builder = x.builder();
  const int last = x.rank() - 1;
  builder.require(x.size(last) * from % to == 0,
                  {"a last size of {} does not hold a whole number of the new type", {x.size(last)}});
  return builder.map(with(x.shape(), last, x.size(last) * from / to), [&](const Index& i) {
    if (from > to) {
      const Expr whole = to_bits(x.at(with(i, last, i[last] / (from / to))));
      return from_bits(apply(Op::shift_right, {whole, cast(i[last] % (from / to) * 8 * to, whole.dtype())}),
                       type);
    }
    Expr bits = integer(0, unsigned_type(to));
    for (int part = 0; part < to / from; ++part) {
      const Expr piece = cast(to_bits(x.at(with(i, last, i[last] * (to / from) + part))), bits.dtype());
      bits = bits | apply(Op::shift_left, {piece, literal(8 * from * part, bits.dtype())});
    }
    return from_bits(bits, type);
  });
}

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
