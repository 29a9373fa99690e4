// The `reduction` argument of the losses.
#pragma once

#include "compiler/frontends/aten/registry.h"
#include "compiler/ops/layers/losses.h"

namespace ingot::aten {

LossReduction loss_reduction_of(const Call& call);

// The call's reduction applied to each element's loss, and the result rounded to `type`.
Tensor reduce_loss(const Call& call, Tensor losses, DType type);

}  // namespace ingot::aten
