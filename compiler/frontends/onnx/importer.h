// Reads ONNX files. Anything wrong with one is a UserError.
#pragma once

#include <string>

#include "compiler/graph/graph.h"

namespace ingot::onnx {

bool is_model(std::string_view file);

struct ImportOptions {
  bool returns_intermediates = false;  // Adds the outputs "NUMBER//VALUE", in the graph's order.
  const Costs* costs = &typical_costs;
  std::vector<Bytes>* data_files = nullptr;  // Gets each file of external data that is read.
};

Graph import_model(const std::string& path, const ImportOptions& options = {});

std::vector<std::string> operator_names();

}  // namespace ingot::onnx
