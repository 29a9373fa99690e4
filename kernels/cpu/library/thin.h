// Products with a vector, which read the matrix once where it lies, since packing it would cost more.
#pragma once

#include "kernels/cpu/library/blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// out[columns] += vector[depth] x matrix[depth, columns]. One of the matrix's strides is 1.
void add_vector_product(const f32* vector, const Strided& matrix, i64 depth, i64 columns, f32* out);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
