// Sorting, and the statistics that are read from sorted order. Ties keep their order, and NaN is largest.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

enum class Direction : uint8_t { ascending, descending };

// One axis, or else all elements in row-major order.
struct Along {
  std::optional<int> axis = {};
  KeepDim keep = KeepDim::no;
};

enum class Nans : uint8_t { propagate, ignored };

// These give values, and then their positions (int64). Rank 0 counts as one element along axis 0.

Tensors sorted(Tensor x, int axis, Direction direction);
Tensors top_k(Tensor x, Expr k, int axis, Direction direction);  // The first `k` of `sorted`.
Tensors kth_smallest(Tensor x, Expr k, const Along& along);      // `k` counts from 1.
Tensors median(Tensor x, const Along& along, Nans nans);         // The lower of two.
Tensors most_frequent(Tensor x, const Along& along);  // The smallest such value, at its last position.

// What a quantile is when it falls between two values.
enum class QuantileRule : uint8_t { lower, higher, nearest, midpoint, linear };

// `levels` has the type of `x`, and at most one axis, which comes first in the result.
Tensor quantile(Tensor x, Tensor levels, const Along& along, QuantileRule rule, Nans nans);

}  // namespace ingot
