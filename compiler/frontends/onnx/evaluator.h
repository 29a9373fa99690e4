// ONNX computes shapes with ordinary operators on small tensors. This reads such tensors back as expressions
// of constants and sizes, so that their kernels are left unused.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::onnx {

class Evaluator {
 public:
  static constexpr int64_t most_elements = 64;

  explicit Evaluator(Builder& builder) : builder_(builder) {}

  // In row-major order, if `x` is small and none depends on data.
  std::optional<Exprs> known(Tensor x);

  // The same as `index`, float64 or boolean. Those that depend on data are read when the model runs.
  Exprs on_host(Tensor x);

  // What `build` reads from data is not valid after it.
  void in_block(const std::function<void()>& build);

 private:
  Expr element(Expr read, int depth);
  Expr computed(const Node& node, const Index& index, int depth);
  Expr resolved(Expr formula, int depth);
  Expr as_index(Expr value);
  Expr index_operation(Expr value);
  Expr as_condition(Expr value);

  Builder& builder_;
  std::map<Expr, Expr, ExprOrder> elements_, items_;  // By the load of the element.
  int steps_left_ = 0;
};

}  // namespace ingot::onnx
