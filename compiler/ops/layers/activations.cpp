#include "compiler/ops/layers/activations.h"

#include <cmath>
#include <numbers>

#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/tensors.h"

namespace ingot {

Expr leaky(Expr x, Expr slope) { return choose(x > 0, x, x * slope); }

Expr exponential_linear(Expr x, Expr alpha, Expr scale, Expr input_scale) {
  return choose(x > 0, x * scale, apply(Op::expm1, {x * input_scale}) * (alpha * scale));
}

Expr celu(Expr x, Expr alpha) { return exponential_linear(x, alpha, real(1, x.dtype()), 1 / alpha); }

Expr selu(Expr x) {
  const DType type = x.dtype();
  return exponential_linear(x, real(1.6732632423543772, type), real(1.0507009873554805, type), real(1, type));
}

Expr hard_sigmoid(Expr x) { return min(relu(x + 3), 6) * (1.0 / 6); }

Expr hard_swish(Expr x) { return x * hard_sigmoid(x); }

// (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel.
Expr tanh_gelu(Expr x) {
  const double slope = -2 * std::sqrt(2 / std::numbers::pi);
  return x / (1 + exp(x * polynomial(square(x), {slope, slope * 0.044715})));
}

// tanh(log(1 + e)) is n / (n + 2) with n = e (e + 2), and has reached 1 long before n overflows.
Expr mish(Expr x) {
  const Expr e = exp(min(x, 30));
  const Expr n = e * (e + 2);
  return x * (n / (n + 2));
}

Expr silu(Expr x) { return x / (1 + exp(-x)); }

Expr softplus(Expr x, Expr beta, Expr threshold) {
  return choose(x * beta > threshold, x, log1p(exp(x * beta)) / beta);
}

Tensor glu(Tensor x, int axis) {
  expect_rank(x, 1, any_rank, "input");
  x.builder().require(x.size(axis) % 2 == 0, {"glu halves a size of {}, which is odd", {x.size(axis)}});
  const Expr half = x.size(axis) / 2;
  return elementwise(slice(x, axis, 0, half), slice(x, axis, half, half), [&](Expr value, Expr gate) {
    return cast(widen(value) / (1 + exp(-widen(gate))), x.dtype());
  });
}

}  // namespace ingot
