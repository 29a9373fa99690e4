// The meaning of a composite node: a matrix product, say, as opposed to any kernel that computes it.
// compiler/ops/composites defines them.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// A composite node, with its operands as tensors of the graph under construction.
class Application {
 public:
  explicit Application(Tensor first_result)
      : result_(first_result), composite_(std::get<prim::Composite>(first_result.node().primitive)) {}

  Builder& builder() const { return result_.builder(); }
  const prim::Composite& composite() const { return composite_; }
  Tensor result() const { return result_; }

  template <class Kind>
  const Kind& operation() const {
    return dynamic_cast<const Kind&>(*composite_.operation);
  }
  Tensor operand(size_t position) const { return builder().tensor(composite_.operands.at(position)); }
  std::optional<Tensor> optional_operand(size_t position) const {
    return position < composite_.operands.size() ? std::optional(operand(position)) : std::nullopt;
  }

 private:
  Tensor result_;
  const prim::Composite& composite_;
};

// An instance holds the attributes that are known at compile time.
class Operation {
 public:
  virtual ~Operation() = default;

  virtual std::string_view name() const = 0;

  // All of them: operations with equal names and equal texts are taken to be the same.
  virtual std::string attributes() const { return {}; }

  // Otherwise it is never merged with an equal one, or run at compile time.
  virtual bool is_pure() const { return true; }

  // The same results from simpler operations, for a target that has no kernel for it. Empty if there is no
  // such form, and then every target has a kernel.
  virtual Tensors compose(const Application& /*application*/) const { return {}; }

  // The results for a whole batch, from operands that each have a new first axis. Empty if it has no such
  // form.
  virtual Tensors batched(const Application& /*one*/, const Tensors& /*operands*/) const { return {}; }

  // Likewise where only the first operand differs from row to row, so that the others are read once.
  virtual Tensors batched_with_shared_weights(const Application& /*one*/, Tensor /*first*/) const {
    return {};
  }

  // The multiply-adds, or like steps, for all of it (float64).
  virtual Expr work(const std::vector<Shape>& /*operands*/, const Shape& result) const;

  // The axis of the first result that kernels usually make contiguous, if it is not the last.
  virtual std::optional<int> contiguous_axis() const { return std::nullopt; }

 protected:
  Operation() = default;
  Operation(const Operation&) = default;
  Operation& operator=(const Operation&) = default;
};

// The node's operation, if it is a composite of that kind.
template <class Kind>
const Kind* operation_of(const Node& node) {
  const auto* composite = node.as<prim::Composite>();
  return composite == nullptr ? nullptr : dynamic_cast<const Kind*>(composite->operation.get());
}

// The number of elements as a float64, which cannot overflow.
Expr approximate_count(const Shape& shape);

}  // namespace ingot
