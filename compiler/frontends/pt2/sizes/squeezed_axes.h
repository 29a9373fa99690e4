// Eager's `squeeze` drops a dynamic axis whenever it is 1, and a compiled rank cannot change. But a first
// axis of 1 is what broadcasting puts back. So the call is refused only if the missing axis could show.
#pragma once

#include "compiler/frontends/pt2/aliasing.h"

namespace ingot::pt2 {

class SqueezedAxes {
 public:
  explicit SqueezedAxes(Builder& builder) : builder_(builder) {}

  // Before each node: guards what it might see of a missing axis, and notes whether its result lacks one.
  void pass_through(const ExportedGraph& graph, const ExportedNode& node);

  // For a squeeze of `x` along `axes`: those of them that have to be decided now.
  Axes postpone(const ExportedNode& squeeze, Tensor x, Axes axes);

  void require_rank(const Argument& argument);

 private:
  Expr first_size_of(const Argument& argument) const;  // Null unless eager may lack that axis.
  bool broadcasts_alike(const ExportedGraph& graph, const ExportedNode& node) const;

  Builder& builder_;
  std::unordered_map<std::string_view, Expr> first_sizes_;
};

}  // namespace ingot::pt2
