#include "compiler/ops/products.h"

#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

Shape batch_of(Tensor x) { return {x.shape().begin(), x.shape().end() - 2}; }

// The dot product of each row with one vector.
Tensor dot_rows(Tensor rows, Tensor vector, Rounding rounding) {
  rows.builder().require_equal(rows.size(-1), vector.size(0), "the inner sizes of a product");
  return cast(sum(widen(rows) * widen(vector), {{rows.rank() - 1}}), sum_type(rows.dtype(), rounding));
}

// All leading axes are rows of one product, so that a weight is packed once and read once.
Tensor on_rows(Tensor x, const std::function<Tensor(Tensor)>& multiply) {
  const Shape leading = without(x.shape(), x.rank() - 1);
  const Tensor rows = multiply(reshape(x, {product(leading), x.size(-1)}));
  return reshape(rows, joined(leading, {rows.size(1)}));
}

}  // namespace

Tensor matmul(Tensor left, Tensor right, Rounding rounding) {
  expect_rank(left, 1, any_rank, "the left operand");
  expect_rank(right, 1, any_rank, "the right operand");
  require_same_type(left, right);
  if (right.rank() == 1) return dot_rows(left, right, rounding);
  if (right.rank() == 2)
    return on_rows(left, [&](Tensor rows) { return batched_matmul(rows, right, rounding); });
  if (left.rank() == 1) return pick(matmul(unsqueeze(left, 0), right, rounding), right.rank() - 2, 0);
  const Shape batch = broadcast_shapes(left.builder(), batch_of(left), batch_of(right));
  const auto stretched = [&](Tensor x) { return broadcast_to(x, joined(batch, {x.size(-2), x.size(-1)})); };
  if (product(batch_of(right)).is(1))
    return matmul(stretched(left), reshape(right, {right.size(-2), right.size(-1)}), rounding);
  return batched_matmul(stretched(left), stretched(right), rounding);
}

Tensor affine(Tensor x, Tensor right, std::optional<Tensor> bias) {
  if (!bias) return matmul(x, right);
  const Tensor addend = cast(*bias, x.dtype());
  const bool is_one_row =
      addend.rank() > 0 && addend.rank() <= x.rank() && same(addend.numel(), addend.size(-1));
  if (is_half(x.dtype()) && right.rank() == 2 && is_one_row) {
    require_same_type(x, right);
    return on_rows(
        x, [&](Tensor rows) { return matmul_with_bias(rows, right, reshape(addend, {addend.numel()})); });
  }
  const Tensor sums = matmul(x, right, Rounding::none);
  return cast(sums + broadcast_to(widen(addend), sums.shape()), x.dtype());
}

Tensor linear(Tensor x, Tensor weight, std::optional<Tensor> bias) {
  expect_rank(weight, 1, 2, "weight");
  return affine(x, weight.rank() == 2 ? transpose(weight, 0, 1) : weight, bias);
}

}  // namespace ingot
