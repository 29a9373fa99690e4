// Discrete Fourier transforms of any length, in n log n steps. None of them scales its result.
#pragma once

#include "compiler/ops/signals/complex_numbers.h"

namespace ingot {

enum class Towards : uint8_t { frequencies, samples };

// Of the exponent.
constexpr int sign_of(Towards towards) { return towards == Towards::samples ? 1 : -1; }

// Along `axis`, the input is first cut or padded with zeros to `length`.
struct Transform {
  int axis;
  Expr length;
  Towards towards = Towards::frequencies;
};

Tensor with_length(Tensor x, int axis, Expr length);

ComplexParts fourier_transform(const ComplexParts& x, const Transform& transform);

// With `is_onesided`, only the first length / 2 + 1 results. The others are their conjugates.
ComplexParts transform_of_reals(Tensor x, const Transform& transform, bool is_onesided);

// The real transform of a sequence of which `half` has the first length / 2 + 1 elements.
Tensor transform_to_reals(const ComplexParts& half, const Transform& transform);

// Frames [..., count, size] that start `hop` apart, added up along the last axis.
Tensor overlapped_frames(Tensor frames, Expr hop);

}  // namespace ingot
