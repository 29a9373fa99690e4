// Sorting.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// The first positions (int64) of a stable sort along the last axis of its one operand. NaN is the largest
// value.
class ArgSort final : public Operation {
 public:
  static constexpr std::string_view kind = "argsort";

  explicit ArgSort(bool is_descending) : is_descending_(is_descending) {}

  bool is_descending() const { return is_descending_; }

  std::string_view name() const override { return kind; }
  std::string attributes() const override { return is_descending_ ? "descending" : "ascending"; }
  Tensors batched(const Application& one, const Tensors& operands) const override;

 private:
  bool is_descending_;
};

Tensor argsort(Tensor input, bool is_descending, Expr keep);

}  // namespace ingot
