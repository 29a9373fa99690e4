// The distinct elements or slices of a tensor.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// Equal slices merge wherever they are, and come out sorted; or only where they are next to each other.
enum class Among : uint8_t { all, neighbours };

struct UniqueOptions {
  std::optional<int> axis = {};  // Of the slices. Without one, single elements are compared.
  Among among = Among::all;
  bool wants_inverse = false;
  bool wants_counts = false;
};

struct UniqueSlices {
  Tensor values;
  std::optional<Tensor> inverse = {};  // Where each slice of the input is in `values`.
  std::optional<Tensor> counts = {};
};

UniqueSlices unique(Tensor input, const UniqueOptions& options);

}  // namespace ingot
