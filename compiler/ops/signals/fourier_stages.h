// Transforms of planes, which are [1 or 2 parts, length, batch], from simpler operations.
#pragma once

#include "compiler/ops/signals/fourier.h"

namespace ingot {

// What a caller reads of a transform.
struct Wanted {
  Expr count;  // Of the first results.
  int parts = 2;
};

// The fewest factors that are prime or at most `usual`, as even as may be and largest first. Empty if a prime
// factor is too large.
std::vector<int64_t> even_radices(int64_t length, int64_t usual, int64_t largest_prime);

Tensor transform_by_products(Tensor planes, Towards towards, const Wanted& wanted);

// Bluestein's method. `whole` transforms both parts of `padded` elements, at least twice the length less one.
using WholeTransform = std::function<Tensor(Tensor planes, Towards towards)>;
Tensor transform_by_convolution(Tensor planes, Towards towards, const Wanted& wanted, Expr padded,
                                const WholeTransform& whole);

// A length of at least `least` whose prime factors are all small.
Expr smooth_length(Builder& builder, Expr least);

}  // namespace ingot
