// The arguments that describe a sliding window.
#pragma once

#include "compiler/frontends/aten/shape_operators.h"
#include "compiler/ops/images/windows.h"

namespace ingot::aten {

// An argument with a value for each of `rank` axes, or one for all.
Exprs per_axis(const Call& call, std::string_view name, int rank);

// From the arguments `stride`, `padding` and `dilation`. An empty stride is the window's size.
Slides slides_of(const Call& call, const Shape& window);

}  // namespace ingot::aten
