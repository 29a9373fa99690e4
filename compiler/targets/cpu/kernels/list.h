// The CPU's hand-written kernels. Each has its descriptor in this folder.
#pragma once

#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {

Implementations all_implementations();

// A language model's head and embedding often share one matrix. This makes the lookups read the head's packed
// form, so that it is stored once.
void read_tied_weights_packed(Graph& graph);

}  // namespace ingot::codegen::cpu
