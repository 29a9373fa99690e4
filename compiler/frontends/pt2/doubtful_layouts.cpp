#include "compiler/frontends/pt2/doubtful_layouts.h"

#include <algorithm>

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

bool has_size_from_data(const TensorMeta* meta) {
  return meta != nullptr &&
         std::ranges::any_of(meta->sizes, [](const Recorded& size) { return size.example.is_null(); });
}

bool has_equal_strides(const TensorMeta& meta) {
  const StridedLayout layout = example_layout(meta);
  std::set<int64_t> seen;
  for (size_t axis = 0; axis < layout.sizes.size(); ++axis) {
    const int64_t stride = layout.strides[axis];
    if (layout.sizes[axis] > 1 && stride != 0 && !seen.insert(stride).second) return true;
  }
  return false;
}

}  // namespace

void DoubtfulLayouts::note(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op) {
  const auto is_doubtful = [&](const Argument* argument) {
    return argument->as<Reference>() != nullptr && names_.contains(argument->as<Reference>()->name);
  };
  if (is_reshaped_ && std::ranges::any_of(written_by(node, op), is_doubtful)) {
    throw UserError(
        "{}: the file does not tell which tensors see this write, since its target comes from overlapping "
        "windows of a size that depends on data. Call .contiguous() on the windows\n  at {}",
        operator_name(node), source_line(node.stack_trace));
  }
  const auto inputs = leaves_of(node.inputs);
  const auto overlaps = [&](const Argument* input) {
    return has_size_from_data(graph.meta_of(*input)) && has_equal_strides(*graph.meta_of(*input));
  };
  const bool inherits = std::ranges::any_of(inputs, is_doubtful);
  const bool computes = !may_alias(graph, node, op);
  if (!inherits && !(computes && std::ranges::any_of(inputs, overlaps))) return;
  is_reshaped_ = is_reshaped_ || may_copy(op.name);
  for (const Argument* result : leaves_of(node.outputs)) {
    if (has_size_from_data(graph.meta_of(*result))) names_.insert(result->as<Reference>()->name);
  }
}

}  // namespace ingot::pt2
