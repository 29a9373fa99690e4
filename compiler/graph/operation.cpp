#include "compiler/graph/operation.h"

namespace ingot {

Expr Operation::work(const std::vector<Shape>& /*operands*/, const Shape& result) const {
  return approximate_count(result);
}

Expr approximate_count(const Shape& shape) {
  Expr count = real(1, DType::f64);
  for (const Expr size : shape) count = count * cast(size, DType::f64);
  return count;
}

}  // namespace ingot
