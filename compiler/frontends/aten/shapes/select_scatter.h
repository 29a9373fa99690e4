// `run_decompositions()` spells `x[i] = row` as `where(arange(n) == i, row.expand_as(x), x)`, which would
// cost all of `x` for each row.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::aten {

// `where(condition, rows, x)` as a write of one slice, if it is that.
std::optional<Tensor> as_select_scatter(Tensor condition, Tensor rows, Tensor x);

}  // namespace ingot::aten
