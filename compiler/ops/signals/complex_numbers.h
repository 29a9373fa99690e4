// No tensor of a graph is complex. A complex one is two real ones, or one whose last axis holds the two
// parts.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

struct ComplexParts {
  Tensor real, imaginary;  // Of one shape and type.
};

Tensor paired(const ComplexParts& x);
ComplexParts parts_of(Tensor pairs);  // It undoes `paired`, so the results need not be views of `pairs`.
ComplexParts conjugate(const ComplexParts& x);

struct ComplexExpr {
  Expr real, imaginary;
};

inline ComplexExpr element_of(const ComplexParts& x, const Index& index) {
  return {x.real.at(index), x.imaginary.at(index)};
}
ComplexParts complex_map(Builder& builder, const Shape& shape,
                         const std::function<ComplexExpr(const Index&)>& element);

ComplexExpr operator*(ComplexExpr a, ComplexExpr b);
ComplexExpr operator/(ComplexExpr a, ComplexExpr b);
ComplexExpr select(Expr condition, ComplexExpr a, ComplexExpr b);
Expr magnitude(ComplexExpr z);
Expr phase(ComplexExpr z);
ComplexExpr from_polar(Expr magnitude, Expr phase);
ComplexExpr exp(ComplexExpr z);
ComplexExpr log(ComplexExpr z);
ComplexExpr sqrt(ComplexExpr z);
ComplexExpr sinh(ComplexExpr z);
ComplexExpr cosh(ComplexExpr z);
ComplexExpr tanh(ComplexExpr z);

// The point of the unit circle at `steps` / `circle` of a turn, for integers. Quarter turns are exact.
ComplexExpr root_of_unity(Expr steps, Expr circle, DType type);

}  // namespace ingot
