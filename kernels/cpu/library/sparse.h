// Products whose left operand is mostly zeros, as after a ReLU. With finite weights, leaving those terms out
// changes no sum. So each block may choose by its own data between these tiles and the full ones.
#pragma once

#include "kernels/cpu/library/product.h"
#include "kernels/cpu/library/tile.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// The steps that are summed apart, by either kind of tile. Each is a bit of one word.
constexpr i64 sparse_slice = 64;
constexpr i64 sparse_columns = 8 * lanes, most_sparse_rows = 256;

// How many of the columns that are left the next strip takes.
constexpr i64 sparse_strip_columns(i64 rest) {
  return rest >= sparse_columns ? sparse_columns : lesser(rest, sparse_columns / 2);
}

// What blocks are a multiple of: whole strips, unless the threads would then get too few rows each.
inline i64 column_unit(const Products& products, i64 threads, i64 otherwise) {
  constexpr i64 enough_rows = 48;
  const i64 blocks =
      products.count * ceil_div(products.rows, enough_rows) * (products.columns / sparse_columns);
  return products.most_density == 0 ? otherwise
                                    : greater(otherwise, sparse_columns / (blocks >= threads ? 1 : 2));
}

constexpr u64 bits_in(Range range) {
  return range.size() <= 0 ? 0 : ~u64{0} >> (sparse_slice - range.size()) << range.begin;
}

// A bit for each number of a matrix, set unless it is zero. `first` and `stride` count bits.
struct Nonzeros {
  const u8* bits;
  i64 first, stride;

  [[nodiscard]] INGOT_INLINE u64 slice(i64 row, i64 step) const {
    const u64 bit = first + row * stride + step;
    u64 word = 0;
    __builtin_memcpy(&word, bits + bit / 8, sizeof word);
    return bit % 8 == 0 ? word : word >> bit % 8 | u64{bits[bit / 8 + 8]} << (64 - bit % 8);
  }
};

constexpr i64 floats_for_nonzeros(i64 rows, i64 columns) {
  return whole_lines(rows * ceil_div(columns, 32)) + line_floats;
}

// Gives null bits if the share of numbers that are not zero is above `most_density`.
Nonzeros find_nonzeros(Operand matrix, i64 rows, i64 columns, f32 most_density, f32* buffer);

// For at most `sparse_columns` and one slice. Of the upcoming panels it prefetches only the `upcoming_steps`.
void multiply_sparse_strip(const Strip& strip, const Nonzeros& nonzeros, u64 upcoming_steps);

void multiply_sparse_block(const BlockProduct& product, const Nonzeros& nonzeros);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
