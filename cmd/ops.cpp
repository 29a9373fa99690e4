// ingot ops
#include <fmt/core.h>

#include "cmd/commands.h"

namespace ingot::cmd {

void ops(bool of_onnx) {
  for (const std::string& name : of_onnx ? supported_onnx_operators() : supported_operators())
    fmt::print("{}\n", name);
}

}  // namespace ingot::cmd
