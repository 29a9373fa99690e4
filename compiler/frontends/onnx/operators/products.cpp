// Matrix products.
#include "compiler/ops/products.h"

#include <cmath>

#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/linear_algebra/contractions.h"
#include "compiler/ops/linear_algebra/solvers.h"

namespace ingot::onnx {
namespace {

Tensor scaled(Tensor x, double factor) {
  if (factor == 1) return x;
  expect(is_float(x.dtype()) || factor == std::trunc(factor), "integers cannot be scaled by a fraction");
  return elementwise(x, [&](Expr value) { return value * factor; });
}

Tensor transposed_if(bool is_wanted, Tensor x) {
  return is_wanted && x.rank() > 1 ? transpose(x, x.rank() - 2, x.rank() - 1) : x;
}

Tensor gemm(const Call& call) {
  const Tensor left = transposed_if(call.flag("transA"), call.tensor(0, 1));
  const Tensor right = transposed_if(call.flag("transB"), call.tensor(1, 2, 2));
  const double alpha = call.number("alpha", 1), beta = call.number("beta", 1);
  const auto bias = call.has(2) && beta != 0 ? call.optional(2) : std::nullopt;
  if (bias) require_same_type(left, *bias);
  if (alpha == 1 && beta == 1 && (!bias || !bias->numel().is(1))) return affine(left, right, bias);
  const Tensor sums = scaled(matmul(left, right, Rounding::none), alpha);
  return cast(bias ? sums + broadcast_to(scaled(widen(*bias), beta), sums.shape()) : sums, left.dtype());
}

Tensor fused_product(const Call& call) {
  const auto side = [&](size_t position) {
    Tensor x = call.floats(position, 1);
    if (call.flag(position == 0 ? "transBatchA" : "transBatchB") && x.rank() > 2)
      x = move_axis(x, 0, x.rank() - 2);
    return transposed_if(call.flag(position == 0 ? "transA" : "transB"), x);
  };
  return cast(scaled(matmul(side(0), side(1), Rounding::none), call.number("alpha", 1)),
              call.tensor(0).dtype());
}

// Each row times the matrices that it names.
Tensor by_groups(const Call& call) {
  const Tensor rows = call.floats(0, 2, 2), groups = call.tensor(2, 2, 2);
  const Tensor weights = transposed_if(call.flag("transB"), call.tensor(1, 3, 3));
  require_same_type(rows, weights);
  require_shape(rows, {groups.size(0), weights.size(1)}, "the input");
  expect_indices(groups);
  check_indices(groups, weights.size(0), Negative::refused);
  Tensor sums =
      call.builder().reduce(Reducer::sum, joined(groups.shape(), {weights.size(2)}), {rows.size(1)},
                            [&](const Index& i, const Index& k) {
                              const Expr group = trusted(groups.at({i[0], i[1]}), weights.size(0));
                              return widen(rows.at({i[0], k[0]})) * widen(weights.at({group, k[0], i[2]}));
                            });
  if (const auto bias = call.optional(3)) {
    require_shape(*bias, without(weights.shape(), 1), "the bias");
    sums = sums + cast(take_at(*bias, 0, groups), sums.dtype());
  }
  return cast(sums, rows.dtype());
}

Tensor contracted(const Call& call) {
  const Names& equation = call.attribute("equation").texts;
  expect(equation.size() == 1, "the equation must be one text");
  const Tensors operands = call.tensors();
  for (const Tensor each : operands) require_same_type(operands[0], each);
  const DType type = call.tensor(0).dtype();
  return cast(einsum(std::string(equation[0]), operands), type);
}

}  // namespace

void add_products(Registry& registry) {
  registry.add("MatMul", [](const Call& call) { return matmul(call.tensor(0), call.tensor(1)); });
  registry.add("Gemm", gemm);
  registry.add("com.microsoft.FusedMatMul", fused_product);
  registry.add("GroupedMatMul", by_groups);
  registry.add("Einsum", contracted);
  registry.add("Det", [](const Call& call) {
    const Tensor x = widen(call.floats(0));
    require_square(x);
    return cast(determinant(lu_factor(x)), call.tensor(0).dtype());
  });
}

}  // namespace ingot::onnx
