#include "compiler/ops/linear_algebra/grouped_products.h"

#include "compiler/graph/compose.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/products.h"

namespace ingot {
namespace {

struct Group {
  Expr start;
  Expr length;
};

std::vector<Group> groups_of(Tensor ends, Expr size) {
  Builder& builder = ends.builder();
  expect_rank(ends, 1, 1, "offs");
  expect_indices(ends);
  std::vector<Group> groups;
  Expr start = 0;
  for (int64_t i = 0, count = builder.require_static(ends.size(0), "the number of groups"); i < count; ++i) {
    const Expr end = builder.item(pick(ends, 0, i), fmt::format("offs.{}", i), {.low = 0});
    builder.require(start <= end && end <= size,
                    {"a group runs from {} to {} in a size of {}", {start, end, size}});
    groups.push_back({start, builder.bind(end - start, fmt::format("group.{}", i), {.low = 0})});
    start = end;
  }
  return groups;
}

// Each group has its own product, so that its matrix is packed at compile time and read only if it has rows.
Tensor product_by_row_groups(Tensor rows, Tensor matrices, Tensor ends) {
  const std::vector<Group> groups = groups_of(ends, rows.size(0));
  rows.builder().require_equal(matrices.size(0), std::ssize(groups), "the numbers of matrices and groups");
  Tensor result = full(rows.builder(), {rows.size(0), matrices.size(2)}, integer(0, rows.dtype()));
  for (int64_t g = 0; const Group& group : groups) {
    const Tensor part = matmul(slice(rows, 0, group.start, group.length), pick(matrices, 0, g++));
    result = rows.builder().scatter(result, part.shape(), {.is_unique = true}, [&](const Index& i) {
      return Write{{group.start + i[0], i[1]}, part.at(i)};
    });
  }
  return result;
}

}  // namespace

Tensor grouped_product(Tensor left, Tensor right, std::optional<Tensor> ends) {
  expect_rank(left, 2, 3, "the left operand");
  expect_rank(right, 2, 3, "the right operand");
  if (left.rank() == 3 && right.rank() == 3) return batched_matmul(left, right);
  expect(ends.has_value(), "a grouped product with a matrix needs offs");
  if (right.rank() == 3) return product_by_row_groups(left, right, *ends);
  if (left.rank() == 3) {
    return transpose(product_by_row_groups(transpose(right, 0, 1), transpose(left, 1, 2), *ends), 0, 1);
  }
  Tensors parts;
  for (const Group& group :
       groups_of(*ends, left.builder().require_equal(left.size(1), right.size(0), "the inner sizes"))) {
    parts.push_back(unsqueeze(
        matmul(slice(left, 1, group.start, group.length), slice(right, 0, group.start, group.length)), 0));
  }
  if (parts.empty()) throw UserError("offs is empty");
  return concatenate(parts, 0);
}

}  // namespace ingot
