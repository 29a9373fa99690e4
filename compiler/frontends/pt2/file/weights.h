// Parameters, buffers and constants as nodes of the graph.
#pragma once

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/frontends/pt2/file/archive.h"

namespace ingot::pt2 {

struct WeightUse {
  std::string name;
  const TensorMeta* meta;  // As the graph expects it.
  bool is_written;
  bool is_external;
  std::optional<std::string> shared_as;  // The name of the state, if other programs have it too.
};

// An alias for each use. A written weight is state, and any other a constant. Tied weights are one node.
std::vector<Alias> declare_weights(const std::vector<WeightUse>& uses, Archive& archive, Builder& builder);

}  // namespace ingot::pt2
