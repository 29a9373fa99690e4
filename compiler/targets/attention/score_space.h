// The points (batch, head, query, key) of an attention's scores, and how expressions vary over them.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::codegen {

class ScoreSpace {
 public:
  enum Axis : uint8_t { batch, head, query, key };

  ScoreSpace(Builder& builder, Shape shape)
      : builder_(builder), shape_(std::move(shape)), axes_(axes_of(shape_)) {}

  Builder& builder() const { return builder_; }
  const Shape& shape() const { return shape_; }
  const Index& axes() const { return axes_; }

  bool varies(Expr value, Axis axis) const {
    return !axes_[axis].is_constant() && contains(value, axes_[axis]);
  }
  bool varies_with_either(Expr value) const { return varies(value, query) || varies(value, key); }
  bool varies_with_both(Expr value) const { return varies(value, query) && varies(value, key); }

  // Whether it reads a tensor at places that depend on both the query and the key.
  bool reads_matrix(Expr value) const;
  // Whether it depends on them only through their distance, as a relative bias does.
  bool is_relative(Expr value) const;

  // Its values, with size 1 along each axis that it ignores.
  Tensor stored(Expr value) const;
  Expr element_of(Tensor compact) const;

  // An equal expression that reads a table of its value at each distance.
  Expr tabulated(Expr relative) const;

 private:
  Expr distance_axis() const;
  Expr at_distance(Expr value) const;

  Builder& builder_;
  Shape shape_;
  Index axes_;
};

}  // namespace ingot::codegen
