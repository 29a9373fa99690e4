// Vectors made from numbers: ranges, and the window functions of signal processing.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

// Either all of type `index` or all float64.
struct Progression {
  Expr start, end, step;
};

Tensor half_open_range(Builder& builder, const Progression& range, DType type);
Tensor closed_range(Builder& builder, const Progression& range, DType type);

// `shape` gives the values in float64, from positions that run from 0 to 1. A periodic window omits the 1.
Tensor window_function(Builder& builder, Expr length, bool is_periodic, DType type,
                       const std::function<Tensor(Tensor phase)>& shape);

// The shape of the Hann, Hamming and Blackman windows.
Tensor cosine_sum(Tensor phase, double constant, double first, double second = 0);

}  // namespace ingot
