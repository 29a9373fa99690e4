// A product of bytes, whose sums are exact, and the arithmetic that makes the model's result of them.
#pragma once

#include "compiler/passes/quantised/coding.h"

namespace ingot {

class ByteProduct {
 public:
  // Nothing unless the weights are signed bytes with at most a scale for each column.
  static std::optional<ByteProduct> of(const Coding& weights, DType result);

  int64_t depth() const { return coding_.depth; }
  int64_t columns() const { return coding_.columns; }
  Expr weight(Expr k, Expr column) const { return coding_.at(coding_.code, k, column); }  // int8

  // From the int32 `sums` over the codes of `input`, less `centre`. Its zero and scale do not vary along
  // `column_axis`.
  Tensor finish(Tensor sums, int column_axis, const QuantisedOperand& input, DType type,
                int centre = 0) const;

 private:
  explicit ByteProduct(Coding signed_bytes) : coding_(std::move(signed_bytes)) {}

  Coding coding_;
};

}  // namespace ingot
