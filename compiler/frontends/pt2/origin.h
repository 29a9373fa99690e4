// Text from the file that people will read: where a node comes from.
#pragma once

#include "compiler/frontends/pt2/file/exported.h"
#include "compiler/support/text.h"

namespace ingot::pt2 {

// "aten.add.Tensor" for the target "torch.ops.aten.add.Tensor".
std::string_view operator_name(const ExportedNode& node);

// "model.py:38: x = self.norm(x)": the innermost frame of a stack trace that is not PyTorch's own.
std::string source_line(std::string_view stack_trace);

std::shared_ptr<const Origin> origin_of(const ExportedNode& node);

}  // namespace ingot::pt2
