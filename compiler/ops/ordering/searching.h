// Finding values among others of the same type.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Whether a value belongs before or after those equal to it.
enum class Ties : uint8_t { before, after };

// Where (int64) each of `values` belongs in `sorted`: in its one row, or in the row with the same leading
// subscripts. With a `sorter`, the rows are in order only when read at those positions.
Tensor search_sorted(Tensor sorted, Tensor values, Ties ties, std::optional<Tensor> sorter = {});

Tensor is_among(Tensor x, Tensor set);  // `set` is a vector.

}  // namespace ingot
