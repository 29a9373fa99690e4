// Turns a computation on one row into the same computation on every row.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// What is built after this object may use `position()` as a subscript, and stands for any row.
class Batch {
 public:
  Batch(Builder& builder, Expr size);

  // For a computation that is built already: `rows` has the tensor `id` at every position, which in turn
  // makes all that is computed from it vary.
  void define(NodeId id, Tensor rows);
  bool varies(NodeId id);

  Expr size() const { return size_; }
  Expr position() const { return position_; }

  // `row` at every position, along a new first axis.
  Tensor all_rows(Tensor row);

  // Makes the checks built so far hold at every position.
  void check_all_rows();
  void check_all_rows(const Node& node);

  // `target` after a scatter's writes for every row. `place` gives their subscripts from the row and its own.
  using Place = std::function<Index(Expr row, const Index& index)>;
  Tensor scatter_into(Tensor target, const Node& node, const Place& place);

 private:
  void build_operands(const Node& node);
  Expr at(Expr expr, const Index& from, const Index& to);
  Tensor build(Tensor row);
  Tensor build_composite(Tensor first_result, int position);
  Tensor build_reduce(const Node& node, const prim::Reduce& reduce);

  Builder& builder_;
  Expr size_;
  Expr position_;
  NodeId first_;
  std::map<NodeId, bool> varies_;
  std::map<NodeId, Tensor> built_;
};

// `x` with its first two axes as one.
Tensor with_joined_batches(Tensor x);

}  // namespace ingot
