// Sorting.
#pragma once

#include "compiler/graph/operation.h"

namespace ingot {

// The beginning of a stable sort along the last axis: the values, and then their positions (int64). NaN is
// the largest value. With `ranks`, each row gives only the element of its rank, which is less than the one
// scalar.
class Sort final : public Operation {
 public:
  static constexpr std::string_view kind = "sort";
  enum Operand : uint8_t { input, ranks };
  enum class Results : uint8_t { both, values, positions };  // Only a kernel's own node lacks one.

  explicit Sort(bool is_descending, Results results = Results::both)
      : is_descending_(is_descending), results_(results) {}

  bool is_descending() const { return is_descending_; }

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors batched(const Application& one, const Tensors& operands) const override;

 private:
  bool is_descending_;
  Results results_;
};

struct SortedRows {
  Tensor values, positions;
};

SortedRows sort_rows(Tensor input, bool is_descending, Expr keep);

// Of each row in ascending order, the element at `ranks` (int64, below `limit`). Those have the shape of the
// results, whose last size is 1.
SortedRows select_ranks(Tensor input, Tensor ranks, Expr limit);

}  // namespace ingot
