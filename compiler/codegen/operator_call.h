// The call of a custom operator, which is host code on every device.
#pragma once

#include "compiler/codegen/routine.h"

namespace ingot::codegen {

// Those of an rt::OperatorCall, for a routine whose step is a HostCall.
Fields operator_call_fields(const Routine& routine, Printer& host);

}  // namespace ingot::codegen
