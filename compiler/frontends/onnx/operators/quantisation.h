// Linear quantisation, which the recurrent layers use too.
#pragma once

#include "compiler/graph/builder.h"

namespace ingot::onnx {

// (codes - zero) * scale in the scale's compute type. All three broadcast.
Tensor dequantised(Tensor codes, Tensor scale, std::optional<Tensor> zero);

// What is left of `x` after DynamicQuantizeLinear.
Tensor rounded_to_bytes(Tensor x);

}  // namespace ingot::onnx
