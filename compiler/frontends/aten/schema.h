// PyTorch's notation for an operator's arguments: "add.Tensor(Tensor self, *, Scalar alpha=1) -> Tensor".
#pragma once

#include "compiler/frontends/aten/registry.h"

namespace ingot::aten {

// "add.Tensor", or "silu.default" where the schema names no overload.
std::string schema_name(std::string_view schema);

std::vector<Parameter> schema_parameters(std::string_view schema);

}  // namespace ingot::aten
