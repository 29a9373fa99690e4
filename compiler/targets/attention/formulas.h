// Turns an attention's mask and score into the formulas that its kernel has compiled in, on any device.
#pragma once

#include "compiler/ops/composites/attention.h"
#include "compiler/schedule/implementation.h"
#include "compiler/targets/attention/score_space.h"

namespace ingot::codegen {

// The same problem with its mask's maps written out. What hides keys is in `formulas.shows`, with a hidden
// score of -1e9 or less, and `mask` is only a bias that the model has in memory, of the query's type.
AttentionProblem with_mask_as_formula(AttentionProblem problem);

// Moves the condition `key <= query` from the formula to the rules, if it has it.
void extract_causality(AttentionProblem& problem);

// Adds the mask's bounds, and stores the costly parts that take little memory. Declines what stays too
// costly.
std::optional<Declined> finish_formulas(AttentionProblem& problem);

// What an attention kernel needs of its operands. The result's heads lie side by side, as the next product
// wants them.
Contract attention_contract(const Node& node, const Demand& rows, const Demand& mask);

// The formulas of a routine, which read its buffers. The axes have no bounds.
struct BoundFormulas : AttentionFormulas {
  explicit BoundFormulas(const step::LibraryCall& call);
  Index axes;
};

}  // namespace ingot::codegen
