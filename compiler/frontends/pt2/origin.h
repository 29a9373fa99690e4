// Text from the file that people will read: where a node comes from, and names.
#pragma once

#include "compiler/frontends/pt2/file/exported.h"

namespace ingot::pt2 {

// `text` with a question mark for each control character and each byte that is not UTF-8, and with
// "{ }" for "{}", which in a Message would take a value.
std::string printable(std::string_view text);

// "aten.add.Tensor" for the target "torch.ops.aten.add.Tensor".
std::string_view operator_name(const ExportedNode& node);

// "model.py:38: x = self.norm(x)": the innermost frame of a stack trace that is not PyTorch's own.
std::string source_line(std::string_view stack_trace);

std::shared_ptr<const Origin> origin_of(const ExportedNode& node);

}  // namespace ingot::pt2
