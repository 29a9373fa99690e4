// Non-maximum suppression.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// Which boxes no earlier survivor overlaps by more than its one scalar (float64), as intersection over union.
// Its operand has a column of (x1, y1, x2, y2) for each box, in float32 or float64.
class Suppression final : public Operation {
 public:
  static constexpr std::string_view kind = "suppression";

  std::string_view name() const override { return kind; }
  Tensors compose(const Application& application) const override;
  Expr work(const std::vector<Shape>& /*operands*/, const Shape& result) const override {
    return approximate_count({result[0], result[0]});
  }
};

Tensor surviving_boxes(Tensor boxes, Expr most_overlap);

}  // namespace ingot
