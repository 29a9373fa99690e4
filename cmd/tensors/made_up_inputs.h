// Inputs for a command that was given none.
#pragma once

#include "cmd/tensors/tensors.h"

namespace ingot::cmd {

// Inputs of the export example's sizes, changed by `dimensions` (NAME=SIZE). An input takes its value from
// `samples` if it has the same shape there. Otherwise floats are random, and integers and bools are 1.
std::vector<DenseTensor> make_up_inputs(const Entry& entry, const std::vector<std::string>& dimensions,
                                        const std::vector<DenseTensor>& samples);

}  // namespace ingot::cmd
