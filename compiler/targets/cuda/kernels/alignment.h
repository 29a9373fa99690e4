// Tensor cores are fed 16 bytes at a time, so their operands' rows must start on such a boundary.
#pragma once

#include "compiler/graph/compose.h"
#include "compiler/schedule/program.h"

namespace ingot::codegen::cuda {

constexpr int64_t vector_bytes = 16;
inline int64_t vector_elements(DType type) { return vector_bytes / byte_size(type); }

// With zeros along `axis`, up to whole vectors.
Tensor padded_to_vectors(Tensor x, int axis);

// Equal to `x`, and in memory with its axes in `order`. A constant that lies so already is not copied.
Tensor stored_in_order(Tensor x, const Axes& order);

// Whether `x` is many weights that take fewer bits than its type. They stay so, and each call widens them.
bool would_widen(Tensor x);

// For a Demand: every run along the dense axis starts a vector.
bool has_aligned_runs(const Operand& view, DType type);
bool starts_aligned(const Operand& view, DType type);

}  // namespace ingot::codegen::cuda
