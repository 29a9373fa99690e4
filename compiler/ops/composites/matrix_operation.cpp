#include "compiler/ops/composites/matrix_operation.h"

#include <fmt/format.h>

#include "compiler/graph/compose.h"
#include "compiler/ops/subscripts.h"

namespace ingot {

std::string MatrixOperation::attributes() const {
  const char* const names[] = {"LU",          "row order", "Cholesky",    "triangular system", "QR",
                               "reflections", "rotations", "eigensystem", "singular system"};
  return fmt::format("{}{}{}{}{}{}", names[static_cast<int>(method_)], options_.is_upper ? ", upper" : "",
                     options_.has_unit_diagonal ? ", unit diagonal" : "",
                     options_.is_transposed ? ", transposed" : "", options_.is_full ? ", full" : "",
                     options_.records_rotation ? ", recorded" : "");
}

bool MatrixOperation::is_small(const Application& application, const Costs& costs) const {
  const int64_t longest =
      is_spectral() || method_ == Method::rotations ? costs.composed_spectrum : costs.composed_matrix;
  return std::ranges::all_of(last_of(application.operand(0).shape(), method_ == Method::row_order ? 1 : 2),
                             [&](Expr side) { return side.range().high <= longest; });
}

Tensors MatrixOperation::with_columns_as_rows(const Application& application, const Kernel& kernel) const {
  const int batch = batch_rank(application.operand(0).rank());
  const auto is_turned = [&](const Shape& shape) {
    return works_on_columns() && std::ssize(shape) == batch + 2;
  };
  const auto turned = [&](Tensor x) { return is_turned(x.shape()) ? transpose(x, batch, batch + 1) : x; };
  const auto turned_shape = [&](Shape shape) {
    if (is_turned(shape)) std::swap(shape[batch], shape[batch + 1]);
    return shape;
  };
  prim::Composite node = application.composite();
  for (NodeId& id : node.operands) id = is_spectral() ? id : turned(application.builder().tensor(id)).id();
  for (TensorType& result : node.further_results) result.shape = turned_shape(result.shape);
  Tensors results = kernel(node, {turned_shape(application.result().shape()), application.result().dtype()});
  std::ranges::transform(results, results.begin(), turned);
  return results;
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
