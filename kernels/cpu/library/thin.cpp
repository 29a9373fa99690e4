// Vector-matrix products, as dot products with dense columns or as a weighted sum of dense rows.
#include "kernels/cpu/library/thin.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr int lines_at_once = 8;

template <int columns>
void add_dots(const f32* vector, const f32* matrix, i64 stride, i64 depth, f32* out) {
  Floats sums[columns] = {};
  for_each_vector(depth, [&](i64 k, auto span) {
    const Floats factor = load(vector + k, span);
#pragma unroll
    for (i64 j = 0; j < columns; ++j) sums[j] = fma(factor, load(matrix + j * stride + k, span), sums[j]);
  });
#pragma unroll
  for (i64 j = 0; j < columns; ++j) out[j] += fold<Sum>(sums[j]);
}

template <int rows>
void add_weighted_rows(const f32* weights, const f32* matrix, i64 stride, i64 columns, f32* out) {
  Floats factors[rows];
  for (i64 k = 0; k < rows; ++k) factors[k] = weights[k];
  for_each_vector(columns, [&](i64 j, auto span) {
    Floats sum = factors[0] * load(matrix + j, span);
#pragma unroll
    for (i64 k = 1; k < rows; ++k) sum = fma(factors[k], load(matrix + k * stride + j, span), sum);
    store(out + j, load(out + j, span) + sum, span);
  });
}

}  // namespace

void add_vector_product(const f32* vector, const Strided& matrix, i64 depth, i64 columns, f32* out) {
  const auto [data, row_stride, column_stride] = matrix;
  i64 i = 0;
  if (row_stride == 1) {
    for (; i + lines_at_once <= columns; i += lines_at_once) {
      add_dots<lines_at_once>(vector, data + i * column_stride, column_stride, depth, out + i);
    }
    for (; i < columns; ++i) add_dots<1>(vector, data + i * column_stride, column_stride, depth, out + i);
  } else {
    for (; i + lines_at_once <= depth; i += lines_at_once) {
      add_weighted_rows<lines_at_once>(vector + i, data + i * row_stride, row_stride, columns, out);
    }
    for (; i < depth; ++i) add_weighted_rows<1>(vector + i, data + i * row_stride, row_stride, columns, out);
  }
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
