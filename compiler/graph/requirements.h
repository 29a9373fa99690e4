// Requirements that both the builder and the operators state.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

void require_same_type(Tensor a, Tensor b);

// `text` followed by the value of each symbol of `condition`: "..., but n is 8 and m is 3".
Message with_symbols(std::string text, Expr condition);

}  // namespace ingot
