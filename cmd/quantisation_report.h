// What --quantise gained, and what it cost.
#pragma once

#include "cmd/commands.h"

namespace ingot::cmd {

// Prints the library's size, and how far each output moves on the sample inputs.
void report_quantisation(const ModelArguments& model, const std::string& library_path);

}  // namespace ingot::cmd
