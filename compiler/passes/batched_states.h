// Derives, from the program for one state, the program for many.
#pragma once

#include "compiler/graph/graph.h"

namespace ingot {

// Each input and output gains a first axis. A last input, int64, has each row's state as its address in
// `state_unit` bytes. Each State then stands for all memory, shifted by that buffer's place within a state.
// A UserError says why there is no such program.
Graph with_batched_states(const Graph& graph);

// Whether a tensor is as large as those States, so that nothing may copy it.
bool spans_all_states(const Shape& shape);

}  // namespace ingot
