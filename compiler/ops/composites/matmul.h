// Matrix products.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// [batch..., rows, depth] x [batch..., depth, columns], plus a bias [columns] if there is one and no batch.
// The sum has the compute type and is rounded once, to the operands' type or not at all.
class Matmul final : public Operation {
 public:
  enum Operand : uint8_t { left, right, bias };
  static constexpr std::string_view kind = "matmul";

  std::string_view name() const override { return kind; }
  Tensors compose(const Application& product) const override;
  Tensors batched(const Application& one, const Tensors& operands) const override;
  Tensors batched_with_shared_weights(const Application& one, Tensor first) const override;
  Expr work(const std::vector<Shape>& operands, const Shape& result) const override;
};

// Whether a sum of 16-bit floats is rounded to their type, or left in float32 for more arithmetic. With
// `later`, the caller scales it and then keeps at most 11 bits, so a kernel may add with 13.
enum class Rounding : uint8_t { to_operands, none, later };
inline DType sum_type(DType operands, Rounding rounding) {
  return rounding == Rounding::to_operands ? operands : compute_type(operands);
}

// Equal ranks of 2 or more, and equal batch sizes.
Tensor batched_matmul(Tensor left, Tensor right, Rounding rounding = Rounding::to_operands);

Rounding rounding_of(const Node& product, DType operands);

// Of two matrices and a vector, all of one type. The bias is added before the sum is rounded.
Tensor matmul_with_bias(Tensor left, Tensor right, Tensor bias);

// A kernel's unrounded `sums` of the product `application`, with its bias and rounding.
Tensor finish_matmul(const Application& product, Tensor sums);

// Whether it is an outer product, or a batch of products of at most `most` multiply-adds each.
bool has_tiny_matrices(const Application& product, int64_t most);

}  // namespace ingot
