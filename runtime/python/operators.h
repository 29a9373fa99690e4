// Python functions as a model's custom operators.
#pragma once

#include "runtime/python/object.h"

namespace ingot::python {

// An IngotOperator's `run`. `function` is an ingot._operators.Operator.
IngotStatus run_operator(void* function, const IngotOperatorCall* call);

}  // namespace ingot::python
