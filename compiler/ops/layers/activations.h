// Activations, as formulas of values in a compute type. formulas.h has relu, sigmoid and gelu.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

Expr leaky(Expr x, Expr slope);
Expr hard_sigmoid(Expr x);
Expr hard_swish(Expr x);

// `scale` times: x where that is positive, and else alpha * (exp(x * input_scale) - 1).
Expr exponential_linear(Expr x, Expr alpha, Expr scale, Expr input_scale);
Expr celu(Expr x, Expr alpha);
Expr selu(Expr x);

Expr tanh_gelu(Expr x);
Expr silu(Expr x);
Expr mish(Expr x);
Expr softplus(Expr x, Expr beta, Expr threshold);  // It is x once beta * x passes the threshold.

// The first half of floats along `axis`, times the sigmoid of the second.
Tensor glu(Tensor x, int axis);

}  // namespace ingot
