// Matrix and vector products, with their scaled, chained and grouped forms.
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/linear_algebra/chains.h"
#include "compiler/ops/linear_algebra/grouped_products.h"

namespace ingot::aten {
namespace {

Tensor ranked(const Call& call, std::string_view name, int rank) {
  const Tensor x = call.tensor(name);
  expect_rank(x, rank, rank, name);
  return cast(x, call.dtype_or("out_dtype", x.dtype()));
}

Tensor batched_product(const Call& call, std::string_view left, std::string_view right, int rank) {
  return batched_matmul(ranked(call, left, rank), ranked(call, right, rank));
}

// beta * self + alpha * sums, rounded once. A beta of zero ignores `self`, even where that is NaN.
Tensor add_to_sums(const Call& call, Tensor sums, DType factors) {
  const Tensor addend = broadcast_to(call.tensor("self"), sums.shape());
  const DType type = call.dtype_or("out_dtype", result_type({addend, cast(sums, factors)}));
  const auto scaled = [](const Exprs& v) {
    return choose(v[2] == 0, v[1] * v[3], add_scaled(v[0] * v[2], v[1], v[3]));
  };
  return cast(
      pointwise(call.builder(), {addend, sums, call["beta"], call["alpha"]}, compute_type(type), scaled),
      type);
}

Tensor add_to_product(const Call& call, Tensor left, Tensor right) {
  const Tensor addend = call.tensor("self");
  const auto is_one = [&](std::string_view name) {
    return (cast(call.scalar(name), DType::f64) == 1).is_true();
  };
  if (left.rank() == 2 && addend.dtype() == left.dtype() && is_one("alpha") && is_one("beta"))
    return affine(left, right, addend);
  const Tensor sums =
      left.rank() > 2 ? batched_matmul(left, right, Rounding::none) : matmul(left, right, Rounding::none);
  return add_to_sums(call, sums, left.dtype());
}

Tensor addmm(const Call& call) {
  return add_to_product(call, ranked(call, "mat1", 2), ranked(call, "mat2", 2));
}

Value addbmm(const Call& call) {
  const Tensor left = ranked(call, "batch1", 3);
  const Tensor right = ranked(call, "batch2", 3);
  require_shape(right, {left.size(0), left.size(2), right.size(2)}, "batch2");
  const Expr depth = left.size(0) * left.size(2);
  return add_to_product(call, reshape(transpose(left, 0, 1), {left.size(1), depth}),
                        reshape(right, {depth, right.size(2)}));
}

Tensor outer(const Call& call, std::string_view column, std::string_view row, Rounding rounding) {
  const Values operands{unsqueeze(ranked(call, column, 1), 1), ranked(call, row, 1)};
  return pointwise(call.builder(), operands, sum_type(result_type(operands), rounding),
                   [](const Exprs& v) { return v[0] * v[1]; });
}

Value addr(const Call& call) {
  return add_to_sums(call, outer(call, "vec1", "vec2", Rounding::none),
                     result_type({call["vec1"], call["vec2"]}));
}

void add_plain_products(Registry& registry) {
  add_alike(registry, {"matmul", "linalg_matmul"}, "Tensor self, Tensor other",
            [](const Call& call) { return matmul(call.tensor("self"), call.tensor("other")); });
  registry.add("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", [](const Call& call) {
    return linear(call.tensor("input"), call.tensor("weight"), call.optional_tensor("bias"));
  });
  const std::string_view matrices = "Tensor self, Tensor mat2, ScalarType? out_dtype=None";
  add_alike(registry, {"mm", "mm.dtype"}, matrices,
            [](const Call& call) { return batched_product(call, "self", "mat2", 2); });
  add_alike(registry, {"bmm", "bmm.dtype"}, matrices,
            [](const Call& call) { return batched_product(call, "self", "mat2", 3); });
  registry.add("mv(Tensor self, Tensor vec) -> Tensor",
               [](const Call& call) { return matmul(ranked(call, "self", 2), ranked(call, "vec", 1)); });
  registry.add("dot(Tensor self, Tensor tensor) -> Tensor",
               [](const Call& call) { return matmul(ranked(call, "self", 1), ranked(call, "tensor", 1)); });
  registry.add("vdot(Tensor self, Tensor other) -> Tensor",
               [](const Call& call) { return matmul(ranked(call, "self", 1), ranked(call, "other", 1)); });
  add_alike(registry, {"outer", "ger"}, "Tensor self, Tensor vec2",
            [](const Call& call) { return outer(call, "self", "vec2", Rounding::to_operands); });
  registry.add("_int_mm(Tensor self, Tensor mat2) -> Tensor", [](const Call& call) {
    return matmul(cast(ranked(call, "self", 2), DType::i32), cast(ranked(call, "mat2", 2), DType::i32));
  });
  registry.add("_weight_int8pack_mm(Tensor self, Tensor mat2, Tensor scales) -> Tensor",
               [](const Call& call) {
                 const Tensor x = widen(float_tensor(call, "self"));
                 const Tensor unscaled = linear(x, cast(ranked(call, "mat2", 2), x.dtype()), {});
                 return cast(unscaled * cast(call.tensor("scales"), x.dtype()), call.tensor("self").dtype());
               });
}

void add_scaled_products(Registry& registry) {
  const std::string scales = ", *, Scalar beta=1, Scalar alpha=1";
  const std::string typed = ", ScalarType? out_dtype=None" + scales;
  add_alike(registry, {"addmm", "addmm.dtype"}, "Tensor self, Tensor mat1, Tensor mat2" + typed, addmm);
  add_alike(registry, {"_addmm_activation"},
            "Tensor self, Tensor mat1, Tensor mat2" + scales + ", bool use_gelu=False", [](const Call& call) {
              const Tensor x = addmm(call);
              return cast(elementwise(widen(x), call.flag("use_gelu") ? gelu : relu), x.dtype());
            });
  add_alike(registry, {"baddbmm", "baddbmm.dtype"}, "Tensor self, Tensor batch1, Tensor batch2" + typed,
            [](const Call& call) {
              return add_to_product(call, ranked(call, "batch1", 3), ranked(call, "batch2", 3));
            });
  add_alike(registry, {"addbmm"}, "Tensor self, Tensor batch1, Tensor batch2" + scales, addbmm);
  add_alike(registry, {"addmv"}, "Tensor self, Tensor mat, Tensor vec" + scales, [](const Call& call) {
    return add_to_product(call, ranked(call, "mat", 2), ranked(call, "vec", 1));
  });
  add_alike(registry, {"addr"}, "Tensor self, Tensor vec1, Tensor vec2" + scales, addr);
}

}  // namespace

void add_matrix_products(Registry& registry) {
  add_plain_products(registry);
  add_scaled_products(registry);
  registry.add("linalg_multi_dot(Tensor[] tensors) -> Tensor",
               [](const Call& call) { return chain_product(call.tensors("tensors")); });
  registry.add("chain_matmul(Tensor[] matrices) -> Tensor",
               [](const Call& call) { return chain_product(call.tensors("matrices")); });
  add_alike(registry, {"matrix_power", "linalg_matrix_power"}, "Tensor self, int n",
            [](const Call& call) { return matrix_power(call.tensor("self"), call.integer("n")); });
  registry.add(
      "_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, "
      "ScalarType? out_dtype=None) -> Tensor",
      [](const Call& call) {
        if (call.has("bias")) throw UserError("a grouped product takes no bias");
        const Tensor result =
            grouped_product(call.tensor("self"), call.tensor("mat2"), call.optional_tensor("offs"));
        return cast(result, call.dtype_or("out_dtype", result.dtype()));
      });
  registry.add("transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
               [](const Call& call) {
                 return grouped_product(call.tensor("input"), call.tensor("weight"), call.tensor("offs"));
               });
}

}  // namespace ingot::aten
