// A product of one row starts sooner if each of its blocks computes that row, a norm say, for itself.
#pragma once

#include "compiler/schedule/program.h"

namespace ingot {

// Makes `before` the prologue of `step`, if it is fit for that. `step` must be a LibraryCall that takes one,
// and the only reader of its first operand.
bool take_as_prologue(const Step& before, Step& step, std::vector<Buffer>& buffers);

}  // namespace ingot
