// Both are found in float64.
#include "compiler/ops/linear_algebra/spectra.h"

#include "compiler/ops/formulas.h"
#include "compiler/ops/linear_algebra/jacobi.h"
#include "compiler/ops/products.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/subscripts.h"

namespace ingot {
namespace {

using Method = MatrixOperation::Method;

// `vectors` has the sides of each matrix that follows the values.
Tensors spectrum(MatrixOperation operation, Tensor x, const std::vector<Shape>& vectors) {
  x.builder().check(x.shape(), [&](const Index& i) { return is_finite(x.at(i)); }, {},
                    {"the matrix is not finite"});
  std::vector<TensorType> results{
      {joined(batch_shape(x), {x.builder().simplify(min(x.size(-2), x.size(-1)))}), DType::f64}};
  for (const Shape& sides : vectors) results.push_back({joined(batch_shape(x), sides), DType::f64});
  return apply_to_matrices(std::move(operation), {cast(x, DType::f64)}, results);
}

Tensor descending_values(Tensor x) {
  expect_matrices(x);
  return spectrum({Method::singular_system, {}, singular_system_by_rotations}, x, {})[0];
}

// The values, U and V.
Tensors singular_system(Tensor x, bool is_full) {
  expect_matrices(x);
  const Expr rows = x.size(-2), columns = x.size(-1), count = x.builder().simplify(min(rows, columns));
  return spectrum({Method::singular_system, {.is_full = is_full}, singular_system_by_rotations}, x,
                  {{rows, is_full ? rows : count}, {columns, is_full ? columns : count}});
}

// Of values along the last axis, after `inner` axes in all that the batch lacks.
Tensor counts_in(Tensor values, const Cutoff& cutoff, int inner) {
  const auto per_matrix = [&](Tensor limit) {
    return reshape(cast(limit, DType::f64), joined(limit.shape(), Shape(inner, 1)));
  };
  const Tensor largest = reduce(Reducer::max, values, {values.rank() - 1}, KeepDim::yes);
  return elementwise({values, largest, per_matrix(cutoff.absolute), per_matrix(cutoff.relative)},
                     [](const Exprs& v) { return v[0] > max(v[2], v[1] * v[3]); });
}

}  // namespace

Tensor singular_values(Tensor x) { return cast(descending_values(x), x.dtype()); }

Tensors singular_decomposition(Tensor x, bool is_full) {
  const Tensors found = singular_system(x, is_full);
  return {cast(found[1], x.dtype()), cast(found[0], x.dtype()), cast(found[2], x.dtype())};
}

Tensor from_lower_triangle(Tensor x) {
  require_square(x);
  return for_each_matrix(x, last_of(x.shape(), 2), [&](const Place& at) {
    return at.of(x, {max(at.row(), at.column()), min(at.row(), at.column())});
  });
}

Tensors symmetric_eigensystem(Tensor x, bool wants_vectors) {
  const Shape sides{x.size(-1), x.size(-1)};
  Tensors found = spectrum({Method::eigensystem, {}, eigensystem_by_rotations}, x,
                           std::vector(wants_vectors ? 1 : 0, sides));
  for (Tensor& each : found) each = cast(each, x.dtype());
  return found;
}

Tensor matrix_rank(Tensor x, const Cutoff& cutoff) {
  const Tensor counts = cast(counts_in(descending_values(x), cutoff, 1), DType::i64);
  return sum(counts, {{counts.rank() - 1}});
}

Tensor pseudo_inverse(Tensor x, const Cutoff& cutoff) {
  const Tensors found = singular_system(x, false);
  const Tensor values = unsqueeze(found[0], x.rank() - 2);
  const Tensor weights = elementwise(counts_in(values, cutoff, 2), values, [](Expr counts, Expr value) {
    return choose(counts && value > 0, 1 / value, 0);
  });
  return cast(matmul(found[2] * weights, transposed(found[1])), x.dtype());
}

}  // namespace ingot
