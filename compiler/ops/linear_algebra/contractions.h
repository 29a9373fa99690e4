// Products over named axes: einsum and its special cases. All operands have one type.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

using Labels = std::vector<int>;

struct LabelledTensor {
  Tensor tensor;
  Labels labels;  // One for each axis.
};

// The product of the factors, summed over the labels that `output` lacks. Axes of size 1 broadcast.
Tensor contract(const std::vector<LabelledTensor>& factors, const Labels& output);

struct EinsumOptions {
  // The pairs to multiply, each product joining the end of the list. Without it the order is from left to
  // right.
  std::vector<int64_t> path = {};
  std::optional<DType> lone_sum_type = {};  // What a lone operand becomes if it is summed.
};

Tensor einsum(std::string equation, const Tensors& operands, const EinsumOptions& options = {});
Tensor tensordot(Tensor x, Tensor y, const Axes& x_axes, const Axes& y_axes);

// "...i,oij,...j->...o", plus the bias.
Tensor bilinear(Tensor x, Tensor y, Tensor weight, std::optional<Tensor> bias);

Tensor kronecker_product(Tensor x, Tensor y);
Tensor cross_product(Tensor x, Tensor y, int axis);  // Of equal shapes.

}  // namespace ingot
