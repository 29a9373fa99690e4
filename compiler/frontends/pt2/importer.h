// Reads what `torch.export.save` writes. Anything wrong with a file is a UserError.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"

namespace ingot::pt2 {

using Warn = std::function<void(const std::string&)>;

struct ImportOptions {
  bool has_external_weights = false;               // Gives the state dict's tensors their `keys`.
  std::vector<std::string> custom_operators = {};  // "mylib::shrink": each use becomes a HostCall.
  bool returns_intermediates = false;  // Adds the outputs "NUMBER/MODULE/NODE", in the program's order.
  bool trusts_unguarded = false;  // Takes dynamic sizes from a file that lacks the guards of its tracing.
  // These weights are state, under these names, even if the program only reads them.
  std::map<std::string, std::string> shared_state = {};
  const Costs* costs = &typical_costs;
};

// The program for the example, and then its alternatives: see alternatives.h.
std::vector<Graph> import_programs(const std::string& path, const Warn& warn,
                                   const ImportOptions& options = {});

// A parameter, buffer or constant.
struct WeightSummary {
  std::string name;
  std::string type;  // With its sizes.
  bool is_written;
};

struct WeightSummaries {
  std::vector<WeightSummary> weights;
  std::optional<std::map<std::string, std::string>> state_names;  // As in the Manifest.
};

WeightSummaries summarise_weights(const std::string& path, const ImportOptions& options);

// Row-major data. A Python number has rank 0, and is int64, float64 or boolean.
struct DenseTensor {
  DType dtype = DType::f32;
  std::vector<int64_t> sizes;
  Bytes data;
};

// The export example, in the order of Graph::inputs, unless the archive has none that can be read.
std::optional<std::vector<DenseTensor>> sample_inputs(const std::string& path);

}  // namespace ingot::pt2
