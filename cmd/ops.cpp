// ingot ops
#include <fmt/core.h>

#include "cmd/commands.h"

namespace ingot::cmd {

void ops() {
  for (const std::string& name : supported_operators()) fmt::print("{}\n", name);
}

}  // namespace ingot::cmd
