// `ingot.export` saves further programs for the sizes at which a module does something else. A call runs the
// first whose guards hold, so all must take and give the same things.
#pragma once

#include "compiler/graph/graph.h"

namespace ingot::pt2 {

// Throws unless they do. The ranks and sizes of results may differ.
void require_same_interface(const Graph& first, const Graph& alternative);

}  // namespace ingot::pt2
