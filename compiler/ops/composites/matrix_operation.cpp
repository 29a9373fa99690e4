#include "compiler/ops/composites/matrix_operation.h"

#include <fmt/format.h>

#include "compiler/graph/compose.h"

namespace ingot {

std::string MatrixOperation::attributes() const {
  const char* const names[] = {"LU", "row order",   "Cholesky",    "triangular system",
                               "QR", "reflections", "eigensystem", "singular system"};
  return fmt::format("{}{}{}{}{}", names[static_cast<int>(method_)], options_.is_upper ? ", upper" : "",
                     options_.has_unit_diagonal ? ", unit diagonal" : "",
                     options_.is_transposed ? ", transposed" : "", options_.is_full ? ", full" : "");
}

Tensors MatrixOperation::batched(const Application& one, const Tensors& operands) const {
  std::vector<TensorType> results = one.composite().further_results;
  results.insert(results.begin(), {one.result().shape(), one.result().dtype()});
  for (TensorType& result : results) result.shape = inserted(result.shape, 0, operands[0].size(0));
  return apply_to_matrices(*this, operands, results);
}

Expr MatrixOperation::work(const std::vector<Shape>& operands, const Shape& /*result*/) const {
  const Shape& first = operands[0];
  const Expr depth = method_ == Method::row_order ? Expr(1) : min(first.back(), first.end()[-2]);
  return approximate_count(operands.back()) * cast(depth, DType::f64);
}

Tensors apply_to_matrices(MatrixOperation operation, const Tensors& operands,
                          const std::vector<TensorType>& results) {
  prim::Composite node{std::make_shared<MatrixOperation>(std::move(operation)), ids_of(operands)};
  node.further_results.assign(results.begin() + 1, results.end());
  // Builder tells equal nodes apart by their scalars, and not by their further results.
  node.scalars = {results.size()};
  return operands[0].builder().composite(std::move(node), results[0].shape, results[0].dtype);
}

}  // namespace ingot
