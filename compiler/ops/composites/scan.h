// Running folds, and compaction.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// The inclusive running fold along an axis of its one operand.
class Scan final : public Operation {
 public:
  static constexpr std::string_view kind = "scan";

  enum class Scale : uint8_t { linear, logarithmic };  // The second holds the logarithms of a sum's terms.

  Scan(Reducer reducer, int axis, Scale scale = Scale::linear)
      : reducer_(reducer), axis_(axis), scale_(scale) {}

  Reducer reducer() const { return reducer_; }
  int axis() const { return axis_; }
  bool is_logarithmic() const { return scale_ == Scale::logarithmic; }

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors compose(const Application& application) const override;
  Tensors batched(const Application& one, const Tensors& operands) const override;

 private:
  Reducer reducer_;
  int axis_;
  Scale scale_;
};

// Totals are kept at least as wide as the compute type. A negative axis counts from the end.
Tensor scan(Reducer reducer, Tensor input, int axis = -1, Scan::Scale scale = Scan::Scale::linear);

// The positions (int64) of the true elements of its one operand, of rank 1. Their number is already known.
class TruePositions final : public Operation {
 public:
  static constexpr std::string_view kind = "true_positions";

  std::string_view name() const override { return kind; }
  Expr work(const std::vector<Shape>& operands, const Shape& /*result*/) const override {
    return approximate_count(operands[0]);
  }
};

// The row-major positions (int64, rank 1) of a boolean tensor's true elements. Their number is a new symbol.
Tensor true_positions(Tensor mask);

}  // namespace ingot
