// Eager's type promotion, and elementwise operations that follow it.
#pragma once

#include "compiler/aten/registry.h"

namespace ingot::aten {

using Values = std::vector<Value>;

DType promote_types(DType a, DType b);

// torch.result_type over tensors and Python numbers, where rank-0 tensors and numbers count for less.
DType result_type(const Values& operands);

// float32 for integers and booleans.
DType float_type(DType type);

// A tensor or a Python number as a tensor of `type`.
Tensor as_tensor(Builder& builder, const Value& value, DType type);

// Broadcasts tensors and numbers, converts them to the compute type of `type`, applies `function`, and
// rounds its result to `type`, unless that is boolean.
Tensor pointwise(Builder& builder, const Values& operands, DType type,
                 const std::function<Expr(const Exprs&)>& function);

}  // namespace ingot::aten
