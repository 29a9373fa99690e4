// Weights in the form that kernels/cpu/packing.h describes. Packing a constant folds at compile time.
#pragma once

#include "compiler/targets/cpu/call_source.h"

namespace ingot::codegen::cpu {

// [groups, columns, depth...] as float32 [groups, panels, depth..., panel_width], padded with zeros.
Tensor packed(Tensor x);

// The library's kernels compute in float32, to which 16-bit floats are widened.
inline bool computes_in_float32(Tensor x) { return compute_type(x.dtype()) == DType::f32; }
constexpr Declined not_float32{"it does not compute in float32"};

}  // namespace ingot::codegen::cpu
