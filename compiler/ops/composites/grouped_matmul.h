// Grouped matrix products, in which each run of rows has a matrix of its own, as in a mixture of experts.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// [rows, depth] x [groups, depth, columns]. `ends` [groups] holds the row at which each group ends, in order
// and within the rows. Rows after the last group are zero. Sums are as in Matmul, and rounded.
class GroupedMatmul final : public Operation {
 public:
  enum Operand : uint8_t { left, right, ends };
  static constexpr std::string_view kind = "grouped matmul";

  std::string_view name() const override { return kind; }
  Tensors compose(const Application& product) const override;
  Expr work(const std::vector<Shape>& operands, const Shape& result) const override;
};

// Checks `ends`, which may be of any integer type.
Tensor grouped_matmul(Tensor rows, Tensor matrices, Tensor ends);

// [groups, rows, columns] from two matrices, whose depth `ends` cuts into groups.
Tensor matmul_by_depth_groups(Tensor left, Tensor right, Tensor ends);

}  // namespace ingot
