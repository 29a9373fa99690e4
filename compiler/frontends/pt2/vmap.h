// `torch.vmap`, which export leaves in the graph as nodes that open and close each level.
#pragma once

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/graph/batching.h"

namespace ingot::pt2 {

enum class VmapStep : uint8_t { nothing, open, take_row, gather_rows, close };

std::optional<VmapStep> vmap_step(std::string_view target);

// The levels that are open, outermost first.
class VmapLevels {
 public:
  Slots run(VmapStep step, const aten::Call& call, const TensorMeta* result);

 private:
  struct Level {
    Batch batch;
    std::vector<std::pair<Alias, NodeId>> rows;  // Each with the value that it began as.
    int earlier_draws;
  };

  Level& level_named(const aten::Call& call, std::string_view argument);

  std::vector<Level> levels_;
};

}  // namespace ingot::pt2
