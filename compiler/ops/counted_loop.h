// A loop with a known number of steps.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

bool is_unrolled(Expr count);

// Runs `body` for each step below `count`, on what the step before gave. A few steps are unrolled.
Tensors repeat_steps(Expr count, const Tensors& initial,
                     const std::function<Tensors(Expr step, const Tensors&)>& body);

}  // namespace ingot
