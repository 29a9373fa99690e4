// Transposes tiles in registers.
#pragma once

#include "kernels/cpu/vector.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Interleaves the lower or upper halves of each group of four lanes.
template <int half, class V>
INGOT_INLINE V interleave(V a, V b) {
#define INGOT_SOURCE(lane) ((lane) / 4 * 4 + half * 2 + (lane) % 4 / 2 + (lane) % 2 * lanes)
  return __builtin_shufflevector(a, b, INGOT_LANES(INGOT_SOURCE));
#undef INGOT_SOURCE
}

// Transposes each 4 x 4 block of four rows.
template <class V>
INGOT_INLINE void transpose_fours(V* rows) {
  const V even_low = interleave<0>(rows[0], rows[2]);
  const V even_high = interleave<1>(rows[0], rows[2]);
  const V odd_low = interleave<0>(rows[1], rows[3]);
  const V odd_high = interleave<1>(rows[1], rows[3]);
  rows[0] = interleave<0>(even_low, odd_low);
  rows[1] = interleave<1>(even_low, odd_low);
  rows[2] = interleave<0>(even_high, odd_high);
  rows[3] = interleave<1>(even_high, odd_high);
}

// Swaps the blocks of `size` x `size` that lie off the diagonal of each block twice as large.
template <int size, class V>
INGOT_INLINE void swap_blocks(V* rows) {
#pragma unroll
  for (int row = 0; row < lanes; ++row) {
    if (row & size) continue;
    const V upper = rows[row];
    const V lower = rows[row + size];
#define INGOT_LEFT(lane) ((lane) & size ? (lane) - size + lanes : (lane))
#define INGOT_RIGHT(lane) (INGOT_LEFT(lane) + size)
    rows[row] = __builtin_shufflevector(upper, lower, INGOT_LANES(INGOT_LEFT));
    rows[row + size] = __builtin_shufflevector(upper, lower, INGOT_LANES(INGOT_RIGHT));
#undef INGOT_LEFT
#undef INGOT_RIGHT
  }
  if constexpr (2 * size < lanes) swap_blocks<2 * size>(rows);
}

template <class V>
INGOT_INLINE void transpose_rows(V (&rows)[lanes]) {
#pragma unroll
  for (int row = 0; row < lanes; row += 4) transpose_fours(rows + row);
  swap_blocks<4>(rows);
}

// to[column * to_stride + row] = from[row * from_stride + column], for `lanes` rows and columns.
template <class T>
INGOT_INLINE void transpose_tile(const T* from, i64 from_stride, T* to, i64 to_stride) {
  Vec<Raw<T>> rows[lanes];
#pragma unroll
  for (int row = 0; row < lanes; ++row) rows[row] = load_all(raw(from) + row * from_stride);
  transpose_rows(rows);
#pragma unroll
  for (int row = 0; row < lanes; ++row) store_all(raw(to) + row * to_stride, rows[row]);
}

// The same for fewer.
template <class T>
void transpose_part(const T* from, i64 from_stride, i64 height, i64 width, T* to, i64 to_stride) {
  if (height * width < i64{3} * lanes || !has_masked_loads<T>) {
    for (i64 row = 0; row < height; ++row) {
#pragma clang loop vectorize(disable) unroll_count(4)
      for (i64 column = 0; column < width; ++column)
        to[column * to_stride + row] = from[row * from_stride + column];
    }
    return;
  }
  const Mask wanted = lt(lane_index(), splat(width));
  Vec<Raw<T>> rows[lanes];
#pragma unroll
  for (int row = 0; row < lanes; ++row)
    rows[row] = row < height ? load_some(raw(from) + row * from_stride, wanted) : Vec<Raw<T>>{};
  transpose_rows(rows);
#pragma unroll
  for (int row = 0; row < lanes; ++row) {
    if (row >= width) return;
    if (height == lanes) {
      store_all(raw(to) + row * to_stride, rows[row]);
    } else {
      store_first(raw(to) + row * to_stride, rows[row], Tail{height});
    }
  }
}

// What lies beyond the whole tiles of a matrix.
template <class T>
void transpose_edges(const T* from, i64 from_stride, i64 height, i64 width, T* to, i64 to_stride) {
  for (i64 row = 0; row < height; row += lanes) {
    for (i64 column = row + lanes <= height ? width / lanes * lanes : 0; column < width; column += lanes) {
      transpose_part(from + row * from_stride + column, from_stride, min<i64>(height - row, lanes),
                     min<i64>(width - column, lanes), to + column * to_stride + row, to_stride);
    }
  }
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
