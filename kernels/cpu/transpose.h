// Transposes a square tile in registers.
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

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
