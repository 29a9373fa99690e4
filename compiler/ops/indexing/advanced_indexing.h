// Subscripting by tensors of integers and by masks, as in NumPy.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// From the first axis on. An absent one keeps its axis, and a mask (boolean or uint8) stands for its own
// rank.
using Subscripts = std::vector<std::optional<Tensor>>;

Tensor indexed(Tensor x, const Subscripts& subscripts);

// x[subscripts] = value, or += value. `value` has the type of `x`.
Tensor index_put(Tensor x, const Subscripts& subscripts, Tensor value, bool accumulates);

// In these two, indices may be anything where the mask is false.
Tensor masked_index(Tensor x, const Subscripts& subscripts, Tensor mask, Expr fill);
Tensor masked_accumulate(Tensor x, const Subscripts& subscripts, Tensor mask, Tensor values);

// These broadcast `x` and the mask together, and go through its true elements in row-major order.
Tensor masked_select(Tensor x, Tensor mask);
Tensor masked_scatter(Tensor x, Tensor mask, Tensor source);

}  // namespace ingot
