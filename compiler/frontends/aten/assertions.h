// Assertions that a program states about its numbers.
#pragma once

#include "compiler/frontends/aten/registry.h"

namespace ingot::aten {

// Requires `condition`, with a message like "<lead> n % 3 == 1, but n is 8".
void require_stated(Builder& builder, Expr condition, std::string_view lead);

}  // namespace ingot::aten
