// Export may record other strides than eager's for what is computed from overlapping windows whose number
// depends on data. Throws if those strides would decide where a write lands.
#pragma once

#include <set>

#include "compiler/frontends/aten/registry.h"
#include "compiler/frontends/pt2/file/exported.h"

namespace ingot::pt2 {

class DoubtfulLayouts {
 public:
  void note(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op);

 private:
  std::set<std::string_view> names_;
  bool is_reshaped_ = false;
};

}  // namespace ingot::pt2
