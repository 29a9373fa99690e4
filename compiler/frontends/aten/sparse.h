// Sparse matrices that a model makes from coordinates. Each is held as the scatter that makes it dense, and a
// product reads that scatter's entries instead of its result.
#pragma once

#include "compiler/frontends/aten/registry.h"

namespace ingot::aten {

// The function of `op` for a call that takes or gives a sparse tensor. `is_sparse` takes a parameter's name.
Function sparse_form(const Operator& op, const std::function<bool(std::string_view)>& is_sparse);

}  // namespace ingot::aten
