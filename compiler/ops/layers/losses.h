// Losses.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

enum class LossReduction : uint8_t { none, mean, sum };

}  // namespace ingot
