#include "compiler/ops/linear_algebra/grouped_products.h"

#include "compiler/graph/compose.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/composites/grouped_matmul.h"
#include "compiler/ops/products.h"

namespace ingot {

Tensor grouped_product(Tensor left, Tensor right, std::optional<Tensor> ends) {
  expect_rank(left, 2, 3, "the left operand");
  expect_rank(right, 2, 3, "the right operand");
  if (left.rank() == 3 && right.rank() == 3) return batched_matmul(left, right);
  expect(ends.has_value(), "a grouped product with a matrix needs offs");
  expect_rank(*ends, 1, 1, "offs");
  expect_indices(*ends);
  if (right.rank() == 3) return grouped_matmul(left, right, *ends);
  if (left.rank() == 2) return matmul_by_depth_groups(left, right, *ends);
  return transpose(grouped_matmul(transpose(right, 0, 1), transpose(left, 1, 2), *ends), 0, 1);
}

}  // namespace ingot
