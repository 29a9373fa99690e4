// Running folds.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// The inclusive running fold along the last axis of its one operand.
class Scan final : public Operation {
 public:
  static constexpr std::string_view kind = "scan";

  explicit Scan(Reducer reducer) : reducer_(reducer) {}

  Reducer reducer() const { return reducer_; }

  std::string_view name() const override { return kind; }
  std::string attributes() const override { return std::string(name_of(reducer_)); }
  Tensors batched(const Application& one, const Tensors& operands) const override;

 private:
  Reducer reducer_;
};

Tensor scan(Reducer reducer, Tensor input);

// The row-major positions (int64, rank 1) of a boolean tensor's true elements. Their number is a new symbol.
Tensor true_positions(Tensor mask);

}  // namespace ingot
