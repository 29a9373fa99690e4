// Turns a computation on one row into the same computation on every row.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// What is built after this object may use `position()` as a subscript, and stands for any row.
class Batch {
 public:
  Batch(Builder& builder, Expr size);

  Expr size() const { return size_; }
  Expr position() const { return position_; }

  // `row` at every position, along a new first axis.
  Tensor all_rows(Tensor row);

  // Makes the checks built so far hold at every position.
  void check_all_rows();

 private:
  bool varies(NodeId id);
  void build_operands(const Node& node);
  Expr at(Expr expr, const Index& from, const Index& to);
  Tensor build(Tensor row);
  Tensor build_composite(Tensor first_result, int position);
  Tensor build_reduce(const Node& node, const prim::Reduce& reduce);
  Tensor build_scatter(const prim::Scatter& scatter);

  Builder& builder_;
  Expr size_;
  Expr position_;
  NodeId first_;
  std::map<NodeId, bool> varies_;
  std::map<NodeId, Tensor> built_;
};

}  // namespace ingot
