// `reshape`, `contiguous` and their kin copy only if they must. What was a copy for the example may so be a
// view at other sizes: `x[:, :2].flatten()` is one when `x` has two columns.
#pragma once

#include "compiler/frontends/pt2/sizes/symbols.h"

namespace ingot::pt2 {

// For a call of the operator `name` that copied in the example: the sizes at which eager gives a view.
Expr is_copy_avoided(std::string_view name, Tensor operand, const TensorMeta& operand_meta, Tensor result,
                     const TensorMeta& result_meta, const Symbols& symbols);

}  // namespace ingot::pt2
