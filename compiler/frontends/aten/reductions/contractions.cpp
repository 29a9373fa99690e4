// Products over named axes: einsum and its special cases, and the Kronecker and cross products.
#include "compiler/ops/linear_algebra/contractions.h"

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

Tensor einsum_of(const Call& call) {
  Tensors operands = call.tensors("tensors");
  DType type = operands.empty() ? DType::boolean : operands[0].dtype();
  for (const Tensor x : operands) type = promote_types(type, x.dtype());
  for (Tensor& x : operands) x = cast(x, type);
  // A lone operand that loses a label goes through eager's `sum`, which widens integers.
  return einsum(call.string("equation"), operands,
                {.path = call.integers("path"), .lone_sum_type = sum_type(type)});
}

Value inner(const Call& call) {
  const Tensor x = call.tensor("self");
  const Tensor y = call.tensor("other");
  require_same_type(x, y);
  if (x.rank() == 0 || y.rank() == 0) return x * y;
  call.builder().require_equal(x.size(-1), y.size(-1), "the last sizes");
  return tensordot(x, y, {x.rank() - 1}, {y.rank() - 1});
}

// Each operand lacks the axes that it is expanded along, and the result those that are summed.
Tensor trilinear(const Call& call) {
  const int rank = call.tensor("i1").rank() + static_cast<int>(call.sizes("expand1").size());
  const auto all_but = [&](std::string_view name) {
    Labels labels = axis_range(0, rank);
    for (const int axis : call.axes(name, rank)) std::erase(labels, axis);
    return labels;
  };
  std::vector<LabelledTensor> factors;
  for (const int number : {1, 2, 3})
    factors.push_back({call.tensor(fmt::format("i{}", number)), all_but(fmt::format("expand{}", number))});
  return contract(factors, all_but("sumdim"));
}

Value vector_dot(const Call& call) {
  const Tensor x = float_tensor(call, "x");
  require_same_type(x, call.tensor("y"));
  const Tensor terms = widen(x) * widen(call.tensor("y"));
  return cast(sum(terms, reduction_of(call, terms)), x.dtype());
}

Tensor kron(const Call& call) {
  const DType type = promote_types(call.tensor("self").dtype(), call.tensor("other").dtype());
  return kronecker_product(cast(call.tensor("self"), type), cast(call.tensor("other"), type));
}

int cross_axis(const Call& call, Tensor x) {
  if (call.has("dim")) return call.axis("dim", x.rank());
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (call.builder().decide(x.size(axis) == 3)) return axis;
  }
  throw UserError("no axis has size 3");
}

Tensor cross(const Call& call) {
  const Shape shape =
      broadcast_shapes(call.builder(), call.tensor("self").shape(), call.tensor("other").shape());
  const Tensor x = broadcast_to(call.tensor("self"), shape);
  const Tensor y = broadcast_to(call.tensor("other"), shape);
  return cross_product(x, y, cross_axis(call, call.has("dim") ? x : call.tensor("self")));
}

}  // namespace

void add_contractions(Registry& registry) {
  registry.add("einsum(str equation, Tensor(a)[] tensors, *, int[]? path=None) -> Tensor(a)", einsum_of);
  registry.add("tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor",
               [](const Call& call) {
                 const Tensor x = call.tensor("self");
                 const Tensor y = call.tensor("other");
                 return tensordot(x, y, call.axes("dims_self", x.rank()), call.axes("dims_other", y.rank()));
               });
  registry.add("inner(Tensor self, Tensor other) -> Tensor", inner);
  registry.add("bilinear(Tensor input1, Tensor input2, Tensor weight, Tensor? bias=None) -> Tensor",
               [](const Call& call) {
                 return bilinear(call.tensor("input1"), call.tensor("input2"), call.tensor("weight"),
                                 call.optional_tensor("bias"));
               });
  registry.add(
      "_trilinear(Tensor i1, Tensor i2, Tensor i3, int[] expand1, int[] expand2, int[] expand3, "
      "int[] sumdim, int unroll_dim=1) -> Tensor",
      trilinear);
  registry.add("linalg_vecdot(Tensor x, Tensor y, *, int dim=-1) -> Tensor", vector_dot);
  registry.add("kron(Tensor self, Tensor other) -> Tensor", kron);
  registry.add({"cross(Tensor self, Tensor other, int? dim=None) -> Tensor",
                "linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor"},
               cross);
}

}  // namespace ingot::aten
