// Tells a product's kernel that it may skip the zeros of its left operand: see kernels/cpu/library/sparse.h.
#pragma once

#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {

// Appends an operand to `node` if the first comes from a rectifier. The second is constant packed weights,
// whose matrices are `depth` by `columns`.
void offer_to_skip_zeros(Builder& builder, prim::Composite& node, Expr depth, Expr columns,
                         const Costs& costs);

// Source for the field `most_density`.
std::string most_density_text(CallSource& source);

}  // namespace ingot::codegen::cpu
