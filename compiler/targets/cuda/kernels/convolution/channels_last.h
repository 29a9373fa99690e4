// What the GPU's convolution kernels share: their layout, and how they see their call.
#pragma once

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/targets/cuda/kernels/patches.h"

namespace ingot::codegen::cuda {

// The block-wide implicit GEMM takes groups whose filters are a multiple of this.
constexpr int64_t grouped_gemm_columns = 64;

// Axis 1 moved to the end.
Axes channels_last_order(size_t rank);

// Channels are last in the input and in the result, which takes an epilogue.
Contract channels_last_contract(const Node& node, Demand::Test input_test, const Demand& weight);

// For the kernels that fold a weight's sizes into their code.
std::optional<Declined> unless_fixed(Tensor weight);
inline int64_t fixed(Expr size) { return size.as_int().value_or(0); }

// Each group's channels get zeros up to whole vectors, in the input and in the weight.
ConvolutionProblem with_aligned_groups(ConvolutionProblem problem);

// The input of the routine's convolution. `window` has a size for each axis of space.
Patches patches_of(const RoutineSource& source, const Shape& window);

}  // namespace ingot::codegen::cuda
