// Refusals and guards for ranks, types and shapes.
#include "compiler/ops/checks.h"

#include <algorithm>

namespace ingot {

void expect(bool condition, std::string_view problem) {
  if (!condition) throw UserError("{}", problem);
}

void expect_rank(Tensor x, int lowest, int highest, std::string_view name) {
  if (x.rank() < lowest) {
    throw UserError("'{}' has {} dimensions, but needs at least {}", name, x.rank(), lowest);
  }
  if (x.rank() > highest) {
    throw UserError("'{}' has {} dimensions, but may have at most {}", name, x.rank(), highest);
  }
}

void expect_indices(Tensor indices) {
  if (!is_integer(indices.dtype())) {
    throw UserError("indices must be integers, not {}", name_of(indices.dtype()));
  }
}

int wrap_axis(int64_t axis, int rank) {
  const int count = std::max(rank, 1);
  if (axis < -count || axis >= count) {
    throw UserError("dimension {} is out of range for a tensor of rank {}", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

void require_shape(Tensor x, const Shape& shape, std::string_view name) {
  const int rank = static_cast<int>(shape.size());
  expect_rank(x, rank, rank, name);
  for (int axis = 0; axis < rank; ++axis) {
    x.builder().require_equal(x.size(axis), shape[axis], fmt::format("size {} of {}", axis, name));
  }
}

void require_same_shape(Builder& builder, const Shape& a, const Shape& b, std::string_view what) {
  if (a.size() != b.size()) throw UserError("{} differ in rank: {} and {}", what, a.size(), b.size());
  for (size_t axis = 0; axis < a.size(); ++axis) builder.require_equal(a[axis], b[axis], what);
}

}  // namespace ingot
