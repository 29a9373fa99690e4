#include "compiler/ops/composites/grouped_matmul.h"

#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/support/error.h"

namespace ingot {
namespace {

struct Group {
  Expr start;
  Expr length;
};

int64_t count_groups(Tensor ends) {
  return ends.builder().require_static(ends.size(0), "the number of groups");
}

// The host reads them one by one.
std::vector<Group> groups_of(Tensor ends, Expr size) {
  Builder& builder = ends.builder();
  std::vector<Group> groups;
  Expr start = 0;
  for (int64_t i = 0, count = count_groups(ends); i < count; ++i) {
    const Expr end = builder.item(pick(ends, 0, i), fmt::format("offs.{}", i), {.low = 0});
    builder.require(start <= end && end <= size,
                    {"a group runs from {} to {} in a size of {}", {start, end, size}});
    groups.push_back({start, builder.bind(end - start, fmt::format("group.{}", i), {.low = 0})});
    start = end;
  }
  return groups;
}

void check_ends(Tensor ends, Expr rows) {
  const auto end = [&](const Index& i) { return cast(ends.at(i), DType::i64); };
  const auto is_in_order = [&](const Index& i) {
    const Expr start = when(i[0] > 0, end({i[0] - 1}), integer(0, DType::i64));
    return start <= end(i) && end(i) <= cast(rows, DType::i64);
  };
  ends.builder().check(ends.shape(), is_in_order, end,
                       {"a group ends at {}, before it starts or after all {} rows", {rows}});
}

}  // namespace

// Each group has its own product, so that its matrix is packed at compile time and read only if it has rows.
Tensors GroupedMatmul::compose(const Application& product) const {
  Builder& builder = product.builder();
  const Tensor rows = product.operand(left);
  Tensor result = full(builder, product.result().shape(), integer(0, rows.dtype()));
  for (int64_t g = 0; const Group& group : groups_of(product.operand(ends), rows.size(0))) {
    const Tensor part =
        batched_matmul(slice(rows, 0, group.start, group.length), pick(product.operand(right), 0, g++));
    result = builder.scatter(result, part.shape(), {.is_unique = true},
                             [&](const Index& i) { return Write{{group.start + i[0], i[1]}, part.at(i)}; });
  }
  return {result};
}

Expr GroupedMatmul::work(const std::vector<Shape>& operands, const Shape& result) const {
  return approximate_count(joined(result, {operands[left].back()}));
}

Tensor grouped_matmul(Tensor rows, Tensor matrices, Tensor ends) {
  INGOT_ASSERT(rows.rank() == 2 && matrices.rank() == 3 && ends.rank() == 1);
  Builder& builder = rows.builder();
  require_same_type(rows, matrices);
  builder.require_equal(rows.size(1), matrices.size(1), "the inner sizes of a matrix product");
  const int64_t groups = count_groups(ends);
  builder.require_equal(matrices.size(0), groups, "the numbers of matrices and groups");
  ends = slice(ends, 0, 0, groups);
  check_ends(ends, rows.size(0));
  return builder.composite(
      {std::make_shared<GroupedMatmul>(), ids_of({rows, slice(matrices, 0, 0, groups), ends})},
      {rows.size(0), matrices.size(2)}, rows.dtype())[0];
}

Tensor matmul_by_depth_groups(Tensor left, Tensor right, Tensor ends) {
  const Expr depth = left.builder().require_equal(left.size(1), right.size(0), "the inner sizes");
  Tensors parts;
  for (const Group& group : groups_of(ends, depth)) {
    const Tensor part =
        batched_matmul(slice(left, 1, group.start, group.length), slice(right, 0, group.start, group.length));
    parts.push_back(unsqueeze(part, 0));
  }
  if (parts.empty()) throw UserError("offs is empty");
  return concatenate(parts, 0);
}

}  // namespace ingot
