// Python functions as a model's custom operators.
#pragma once

#include "runtime/python/object.h"

namespace ingot::python {

// An IngotOperator's `run`. `function` is an ingot._operators.Operator. An exception that is no failure,
// such as KeyboardInterrupt, ends the model's call and stays set.
IngotStatus run_operator(void* function, const IngotOperatorCall* call);

}  // namespace ingot::python
