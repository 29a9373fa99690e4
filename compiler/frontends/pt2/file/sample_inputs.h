// The example that a program was exported with. importer.h declares how to get its tensors.
#pragma once

#include "compiler/frontends/pt2/file/archive.h"

namespace ingot::pt2 {

// The pairs of positions in `program.user_inputs()` where the example has one and the same tensor.
std::vector<std::pair<size_t, size_t>> repeated_sample_inputs(Archive& archive,
                                                              const ExportedProgram& program);

}  // namespace ingot::pt2
