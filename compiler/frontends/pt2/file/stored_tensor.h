// A tensor as a file holds it: a strided view of a storage, counted in elements.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/support/bytes.h"
#include "compiler/support/dtype.h"

namespace ingot::pt2 {

struct StridedLayout {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  int64_t offset = 0;

  bool operator==(const StridedLayout&) const = default;

  // Throws unless the numbers are nonnegative and within the limits. The rest assume that.
  void validate() const;

  int64_t count() const;
  int64_t span() const;  // From its first element to just past its last.
  bool is_row_major() const;

  // The same elements in the same order, on as few axes as possible, and without the offset.
  StridedLayout merged() const;
  // Of a copy that keeps the order of the axes, as `Tensor.to` makes it.
  StridedLayout compacted() const;
};

struct StoredTensor {
  std::string storage;  // Tensors with the same name here share memory.
  DType dtype = DType::f32;
  StridedLayout layout;
};

// Throws unless the tensor's layout is valid and stays inside `storage`. The functions below call it.
void check_bounds(const StoredTensor& tensor, const Bytes& storage);

// The `span()` elements that the tensor reaches, aligned.
Bytes spanned_bytes(const StoredTensor& tensor, const Bytes& storage);

// Its elements in row-major order.
Bytes dense_bytes(const StoredTensor& tensor, const Bytes& storage);

// By PyTorch's name for it: "float32", "bool".
std::optional<DType> dtype_named(std::string_view name);

}  // namespace ingot::pt2
