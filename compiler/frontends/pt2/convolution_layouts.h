// Export traces with cuDNN and oneDNN off. So it may record a row-major result for a convolution whose
// operands have their channels last, where eager's result has them last too.
#pragma once

#include "compiler/frontends/pt2/survey.h"

namespace ingot::pt2 {

// Throws if the program's results depend on which of the two layouts is eager's.
void check_convolution_layouts(const ExportedGraph& graph, const Survey& survey);

}  // namespace ingot::pt2
