// Tells from a mask's formula which blocks of scores it hides, and which it shows whole.
#pragma once

#include "compiler/targets/attention/score_space.h"

namespace ingot::codegen {

// Inclusive. Of a boolean, `low` is "all" and `high` is "any".
struct Bounds {
  Expr low, high;
};

// Over a block of queries and one of keys, whose numbers the two axes stand for in the result.
Bounds block_bounds(const ScoreSpace& space, Expr shows);

}  // namespace ingot::codegen
