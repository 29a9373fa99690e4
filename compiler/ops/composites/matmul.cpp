#include "compiler/ops/composites/matmul.h"

#include "compiler/graph/batching.h"
#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

Shape checked_product_shape(Tensor left, Tensor right) {
  INGOT_ASSERT(left.rank() >= 2 && left.rank() == right.rank());
  Builder& builder = left.builder();
  require_same_type(left, right);
  builder.require_equal(left.size(-1), right.size(-2), "the inner sizes of a matrix product");
  Shape shape = with(left.shape(), left.rank() - 1, right.size(-1));
  for (int i = 0; i < left.rank() - 2; ++i) {
    shape[i] = builder.require_equal(left.size(i), right.size(i), "the batch sizes of a matrix product");
  }
  return shape;
}

Tensor build(const Tensors& operands, DType type, const Exprs& scalars = {}) {
  const Shape shape = checked_product_shape(operands[Matmul::left], operands[Matmul::right]);
  return operands[0].builder().composite({std::make_shared<Matmul>(), ids_of(operands), scalars}, shape,
                                         type)[0];
}

}  // namespace

Tensors Matmul::compose(const Application& product) const {
  const Tensor rows = product.operand(left), columns = product.operand(right);
  const int last = rows.rank() - 1;
  const DType type = compute_type(rows.dtype());
  const auto term = [&](const Index& i, const Index& k) {
    return cast(rows.at(with(i, last, k[0])), type) * cast(columns.at(with(i, last - 1, k[0])), type);
  };
  return {finish_matmul(
      product, product.builder().reduce(Reducer::sum, product.result().shape(), {rows.size(-1)}, term))};
}

Tensors Matmul::batched(const Application& one, const Tensors& operands) const {
  const DType type = one.result().dtype();
  if (operands.size() <= bias) return {build(operands, type)};
  const Tensor sums = batched_matmul(operands[left], operands[right], Rounding::none);
  return {cast(sums + cast(unsqueeze(operands[bias], 1), sums.dtype()), type)};
}

Tensors Matmul::batched_with_shared_weights(const Application& one, Tensor first) const {
  if (first.rank() != 3) return {};
  const Tensor result = one.result(), rows = with_joined_batches(first);
  prim::Composite node = one.composite();
  node.operands[left] = rows.id();
  const Tensor products = one.builder().composite(node, {rows.size(0), result.size(1)}, result.dtype())[0];
  return {reshape(products, inserted(result.shape(), 0, first.size(0)))};
}

Expr Matmul::work(const std::vector<Shape>& operands, const Shape& result) const {
  return approximate_count(joined(result, {operands[left].back()}));
}

Tensor batched_matmul(Tensor left, Tensor right, Rounding rounding) {
  return build({left, right}, sum_type(left.dtype(), rounding),
               rounding == Rounding::later ? Exprs{1} : Exprs());
}

Rounding rounding_of(const Node& product, DType operands) {
  if (product.dtype == operands) return Rounding::to_operands;
  return product.as<prim::Composite>()->scalars.empty() ? Rounding::none : Rounding::later;
}

Tensor matmul_with_bias(Tensor left, Tensor right, Tensor bias) {
  INGOT_ASSERT(left.rank() == 2 && bias.dtype() == left.dtype());
  bias = broadcast_to(bias, {right.size(1)});
  // Where nothing is rounded, a separate addition is the same, and is free to fuse with its readers.
  if (compute_type(left.dtype()) == left.dtype()) return batched_matmul(left, right) + bias;
  return build({left, right, bias}, left.dtype());
}

Tensor finish_matmul(const Application& product, Tensor sums) {
  if (const auto bias = product.optional_operand(Matmul::bias)) sums = sums + cast(*bias, sums.dtype());
  return cast(sums, product.result().dtype());
}

bool has_tiny_matrices(const Application& product, int64_t most) {
  const Tensor left = product.operand(Matmul::left);
  if (left.size(-1).is(1)) return true;
  return left.rank() > 2 && (left.size(-2) * left.size(-1) * product.result().size(-1) <= most).is_true();
}

}  // namespace ingot
