// Random numbers. Each is a function of the state's seed, the number of its calls, the use and the element's
// position, so neither threads nor the other rows of a batch change it.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

Tensor random_bits(Builder& builder, const Shape& shape);  // uint64

// Word number `position` of a stream is independent of its `start`.
Expr stream_at(Expr start, Expr position);
Expr open_fraction_of(Expr word);  // In float64, and neither 0 nor 1.
Expr normal_of(Expr word, DType type);

// In the compute type of `type`. The first is in [0, 1), and `type` holds it exactly.
Tensor random_fractions(Builder& builder, const Shape& shape, DType type);
Tensor random_exponentials(Builder& builder, const Shape& shape, DType type);  // Above 0, and finite.
Tensor random_normals(Builder& builder, const Shape& shape, DType type);

// `count` positions (int64) along the last axis, each with a chance in proportion to its weight.
enum class Replacement : uint8_t { without, with };
Tensor draw_positions(Tensor weights, Expr count, Replacement replacement);

}  // namespace ingot
