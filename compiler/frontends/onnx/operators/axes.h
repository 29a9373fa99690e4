// Lists of axes, which ONNX lets a model compute while it runs. With constants, all of this folds away.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::onnx {

class AxisList {
 public:
  // They may count from the back, and must be distinct.
  AxisList(Builder& builder, const Exprs& axes, int rank);
  static AxisList first(Builder& builder, size_t count, int rank);

  int size() const { return static_cast<int>(axes_.size()); }
  bool is_fixed() const;
  std::vector<int> fixed() const;  // Refuses axes that are not constants.
  Expr has(int axis) const;

  // Of `values`, which has one for each listed axis, that of `axis`.
  Expr value_for(int axis, const Exprs& values, Expr otherwise) const;

  Shape removed_from(const Shape& shape) const;
  Shape ones_inserted(const Shape& shape) const;

 private:
  Expr count_before(int axis) const;

  Exprs axes_;
  int rank_;
};

// Applies `function` along the axis that it is given, which keeps its place.
Tensor along(Tensor x, Expr axis, const std::function<Tensor(Tensor, int)>& function);

}  // namespace ingot::onnx
