// Matrix products of strided views: finds the operands' blocks and picks the kernel for the shape.
#include "kernels/cpu/library/narrow/product.h"
#include "kernels/cpu/library/product.h"
#include "kernels/cpu/library/thin.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

using Input = View<const f32>;

constexpr i64 most_thin_lines = 3;
constexpr i64 least_dot_depth = 32;  // Below this, adding up a vector's lanes costs more than the products.

// Moves into the rows each batch dimension that continues them, and what remains next to the rows.
Input with_merged_rows(Input view) {
  for (int round = 0; round < 2; ++round) {
    if (view.sizes[2] == 1) {
      view.strides[2] = view.strides[1];
    } else if (view.sizes[1] != 1 && view.strides[1] != view.sizes[2] * view.strides[2]) {
      break;
    }
    view = {view.data,
            {1, view.sizes[0], view.sizes[1] * view.sizes[2], view.sizes[3]},
            {0, view.strides[0], view.strides[2], view.strides[3]}};
  }
  return view;
}

i64 batch_of(const Input& view) { return view.sizes[0] * view.sizes[1]; }

Strided matrix_of(const Input& view, i64 index) {
  return matrix_at(view, index / view.sizes[1], index % view.sizes[1]);
}

// Copies rows that are counted through all the view's matrices.
Operand gather_rows(const Input& view, Range rows, Range depth, f32* buffer) {
  const i64 stride = buffered_stride(depth.size());
  for (i64 row = rows.begin; row < rows.end;) {
    const i64 first = row % view.sizes[2];
    const i64 count = lesser(view.sizes[2] - first, rows.end - row);
    copy_matrix(matrix_of(view, row / view.sizes[2]).from(first, depth.begin), count, depth.size(),
                buffer + (row - rows.begin) * stride, stride);
    row += count;
  }
  return {buffer, stride};
}

// The left operand of `count` products: the number of the view's matrices, or 1 when they share their right.
struct LeftRows {
  LeftRows(const Input& left, i64 count)
      : view(left),
        rows(batch_of(left) / count * left.sizes[2]),
        is_buffered(left.strides[3] != 1 || count != batch_of(left)) {}

  Operand operator()(i64 index, Range part, Range depth, f32* buffer) const {
    if (!is_buffered) return {matrix_of(view, index).from(part.begin, depth.begin).data, view.strides[2]};
    return gather_rows(view, {index * rows + part.begin, index * rows + part.end}, depth, buffer);
  }

  const Input& view;
  i64 rows;
  bool is_buffered;
};

// Whether `add_vector_product` is the way to multiply a few vectors with a matrix of these strides.
bool suits_vectors(i64 vectors, i64 depth, i64 depth_stride, i64 other_stride) {
  return vectors <= most_thin_lines && (depth_stride == 1 ? depth >= least_dot_depth : other_stride == 1);
}

// Multiplies a few rows of the left with the right, or with `by_columns` the left with a few columns.
bool multiply_thin(rt::Call* call, const Input& left, const Input& right, bool by_columns,
                   const Result& result) {
  constexpr i64 most_depth = 2048, most_length = 1024, reused_floats = 32 * 1024, cost_of_read = 4;
  const Products products{batch_of(left), left.sizes[2], left.sizes[3], right.sizes[3]};
  const i64 vectors = by_columns ? products.columns : products.rows;
  const Split few{vectors, vectors, 1};
  const Split many = Split::at_most(most_length, by_columns ? products.rows : products.columns, line_floats);
  const f64 work =
      static_cast<f64>(products.count * many.size) * static_cast<f64>(products.depth * cost_of_read);
  Grid grid{by_columns ? many : few, by_columns ? few : many, useful_threads(call, work)};
  grid.balance(products.count);
  const auto compute = [&](const CacheBlock& block, f32* buffer) {
    const Strided rows = matrix_of(left, block.index).from(block.rows.begin, 0);
    const Strided columns = matrix_of(right, block.index).from(0, block.columns.begin);
    const Strided lines = by_columns ? columns.transposed() : rows;
    const Strided matrix = by_columns ? rows.transposed() : columns;
    const i64 length = (by_columns ? block.rows : block.columns).size();
    // With several vectors, a piece of the matrix must stay in the cache for all of them.
    const i64 depth_step = vectors > 1 && matrix.row_stride != 1 ? reused_floats / most_length : most_depth;
    const i64 length_step = vectors > 1 && matrix.row_stride == 1 ? reused_floats / most_depth : most_length;
    f32* sums = buffer + vectors * most_depth;
    fill_floats(0, vectors * length, sums);
    for (i64 k = 0; k < products.depth; k += depth_step) {
      const i64 depth = lesser(depth_step, products.depth - k);
      copy_matrix(lines.from(0, k), vectors, depth, buffer, most_depth);
      for (i64 j = 0; j < length; j += length_step) {
        for (i64 i = 0; i < vectors; ++i) {
          add_vector_product(buffer + i * most_depth, matrix.from(k, j), depth,
                             lesser(length_step, length - j), sums + i * length + j);
        }
      }
    }
    const Strided found{sums, length, 1};
    copy_matrix(by_columns ? found.transposed() : found, block.rows.size(), block.columns.size(), block.out,
                block.out_stride);
  };
  return compute_blocks(call, products, grid, vectors * (most_depth + most_length), result, compute);
}

bool suits_columns(const Input& left, i64 columns) {
  return suits_vectors(columns, left.sizes[3], left.strides[3], left.strides[2]);
}

template <Words words>
bool multiply_computed(rt::Call* call, const Gemm& problem) {
  const auto& [left, right, result] = problem;
  const i64 columns = right.sizes[3];
  if (batch_of(left) == 0 || left.sizes[2] == 0 || columns == 0) return true;
  const bool shares_right =
      (left.sizes[0] == 1 || right.strides[0] == 0) && (left.sizes[1] == 1 || right.strides[1] == 0);
  const Input rows = shares_right ? with_merged_rows(left) : left;
  Input factors = right;
  factors.sizes[1] = rows.sizes[1];
  if (shares_right) factors.strides[0] = factors.strides[1] = 0;
  const i64 count = shares_right ? 1 : batch_of(left);
  const LeftRows left_part(rows, count);
  const i64 height = left_part.rows;
  const bool by_rows = suits_vectors(height, left.sizes[3], right.strides[2], right.strides[3]);
  const bool by_columns = suits_columns(rows, columns) && (!by_rows || columns < height);
  if (words == Words::floats && (by_rows || by_columns))
    return multiply_thin(call, rows, factors, by_columns, result);
  const auto right_part = [&](i64 index, Range depth, Range part, f32* buffer) {
    return pack_panels(matrix_of(factors, index).from(depth.begin, part.begin), depth.size(), part.size(),
                       buffer);
  };
  Products products{count, height, left.sizes[3], columns};
  if (count == 1 && !left_part.is_buffered) products.whole_left = {rows.data, rows.strides[2]};
  if constexpr (words == Words::bf16_pairs)
    return multiply_pairs(call, products, {left_part, left_part.is_buffered, words}, right_part, result);
  return multiply(call, products, {left_part, right_part, left_part.is_buffered, true}, result);
}

}  // namespace

bool matmul(rt::Call* call, const Gemm& problem) { return multiply_computed<Words::floats>(call, problem); }
bool pair_matmul(rt::Call* call, const Gemm& problem) {
  return multiply_computed<Words::bf16_pairs>(call, problem);
}

bool matmul_packed(rt::Call* call, const PackedGemm& problem) {
  const auto& [left, packed, columns, result, most_density] = problem;
  if (batch_of(left) == 0 || left.sizes[2] == 0 || columns == 0) return true;
  const Input rows = with_merged_rows(left);
  const i64 depth = left.sizes[3];
  if (suits_columns(rows, columns)) {
    return multiply_thin(call, rows, {packed, {1, 1, depth, columns}, {0, 0, panel_width, 1}}, true, result);
  }
  const auto right_part = [&](i64, Range steps, Range part, f32*) {
    return packed_part(packed, depth, steps, part);
  };
  const LeftRows left_part(rows, 1);
  Products products{1, left_part.rows, depth, columns};
  products.most_density = most_density;
  if (!left_part.is_buffered) products.whole_left = {rows.data, rows.strides[2]};
  return multiply(call, products, {left_part, right_part, left_part.is_buffered, false}, result);
}

bool narrow_matmul(rt::Call* call, const NarrowGemm& problem) {
  const auto& [left, words, weights, columns, result] = problem;
  if (batch_of(left) == 0 || left.sizes[2] == 0) return true;
  const Input rows = with_merged_rows(left);
  const LeftRows left_part(rows, 1);
  Products products{1, left_part.rows, left.sizes[3], columns};
  if (!left_part.is_buffered) products.whole_left = {rows.data, rows.strides[2]};
  return multiply_narrow(call, products, {left_part, left_part.is_buffered, words}, weights, result);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
