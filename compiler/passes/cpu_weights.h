// Weights in the forms that kernels/cpu/packing.h describes. Those of constants fold at compile time.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot {

// [groups, columns, depth...] as [groups, panels, depth..., panel_width], padded with zeros.
Tensor packed(Tensor x);

// The pairing facts of one packed matrix, if it is large enough to gain from them.
std::optional<NodeId> pairing_of(Tensor packed, Expr columns);

// Packed 3 x 3 weights of one group as the packed matrices of Winograd's convolution.
Tensor winograd_transformed(Tensor packed, int tile);

}  // namespace ingot
