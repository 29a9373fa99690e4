// Eager's type promotion, and elementwise operations that follow it.
#pragma once

#include "compiler/frontends/aten/registry.h"

namespace ingot::aten {

using Values = std::vector<Value>;

DType promote_types(DType a, DType b);

// torch.result_type over tensors and Python numbers, where rank-0 tensors and numbers count for less.
DType result_type(const Values& operands);

// float32 for integers and booleans.
DType float_type(DType type);

// int64 for integers and booleans: the type of their sums and products.
DType sum_type(DType type);

// A tensor or a Python number as a tensor of `type`.
Tensor as_tensor(Builder& builder, const Value& value, DType type);

// Broadcasts tensors and numbers, converts them to the compute type of `type`, applies `function`, and
// rounds its result to `type`, unless that is boolean. Numbers and rank-0 tensors skip the rounding to 16
// bits on the way in, as in eager's arithmetic; pass them through `as_tensor` where they must not.
Tensor pointwise(Builder& builder, const Values& operands, DType type,
                 const std::function<Expr(const Exprs&)>& function);

}  // namespace ingot::aten
