// Cuts matrix products into blocks that suit the caches and the threads, and delivers the results.
#pragma once

#include "kernels/cpu/library/blocks.h"
#include "kernels/cpu/library/lookahead.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Dense rows, or panels, that start `stride` apart.
struct Operand {
  const f32* data;
  i64 stride;
};

struct Arithmetic;

// `count` products of the same sizes. Their results lie one below the other, or side by side.
struct Products {
  i64 count, rows, depth, columns;
  bool side_by_side = false;
  Operand whole_left{};  // For prefetching, if there is one product and its left lies in dense rows.
  const Arithmetic* arithmetic = nullptr;  // Null for float32.
  i64 kept_floats = 0;   // At the start of the scratch block, which their blocks leave alone.
  f32 most_density = 0;  // As in PackedGemm.

  // The multiply-adds that take as long, at the full rate.
  [[nodiscard]] f64 work() const {
    constexpr i64 rows_per_read = 4;  // Reading a weight takes as long as using it this many times.
    return static_cast<f64>(count * greater(rows, rows_per_read)) *
           static_cast<f64>((depth + lanes) * round_up(columns, lanes));
  }
};

// A part of the result of product number `index`, and where to compute it.
struct CacheBlock {
  i64 index;
  Range rows, columns;
  f32* out;
  i64 out_stride;
  Lookahead* lookahead = nullptr;

  [[nodiscard]] CacheBlock with(Lookahead& other) const {
    return {index, rows, columns, out, out_stride, &other};
  }
};

struct Grid {
  Split rows, columns;
  i64 threads;

  // Cuts further until `count` grids make an even load for the threads.
  void balance(i64 count);
};

// Has `compute` fill each block, with a buffer of `buffer_floats`, and passes the block on to `result`.
bool compute_blocks(rt::Call* call, const Products& products, const Grid& grid, i64 buffer_floats,
                    const Result& result, Callback<void(const CacheBlock&, f32* buffer)> compute);

// Passes a finished block on to a result that is `width` columns wide.
void deliver(Operand block, Range rows, Range columns, i64 width, const Result& result);

// Gives a part of an operand of product number `index`: in place, or else written to `buffer`.
using Source = Callback<Operand(i64 index, Range rows, Range columns, f32* buffer)>;

// The row stride of a left operand in a buffer. An odd number of lines spreads the rows over a cache's sets.
constexpr i64 buffered_stride(i64 depth) { return whole_lines(depth) | line_floats; }

// A part of a packed matrix, starting at a whole panel.
inline Operand packed_part(const f32* packed, i64 depth, Range rows, Range columns) {
  return {packed + columns.begin * depth + rows.begin * panel_width, depth * panel_width};
}

// Packs a computed matrix into `buffer`.
Operand pack_panels(const Strided& matrix, i64 depth, i64 columns, f32* buffer);

struct Sources {
  Source left, right;
  bool buffers_left, buffers_right;
};

// What to prefetch during part `part` of a block's depth: the next part of the left operand, and in the end
// the block's own lookahead.
Lookahead lookahead_for(const Products& products, const CacheBlock& block, const Split& depth, i64 part);

// The steps of a product, of which each `slice` are summed apart and then added to the result.
struct Depth {
  i64 steps, slice = steps;

  [[nodiscard]] i64 slices() const { return steps > slice ? ceil_div(steps, slice) : 1; }
};

Depth sliced_for_cache(i64 steps, const Products& products);

// out = left[rows, depth] x right[depth, columns], or += with `accumulates`, for a left that fits the cache.
struct BlockProduct {
  Operand left, right;
  Depth depth;
  CacheBlock block;
  bool accumulates;
  const f32* upcoming;  // The first panel that the next block will need.
};

struct Strip;
void multiply_strips(void (*multiply_strip)(const Strip&), const BlockProduct& product, i64 left_words = 1);

// How to multiply words that are not floats.
struct Arithmetic {
  void (*multiply_block)(const BlockProduct& product);
  i64 row_unit;  // Blocks are a multiple of this high.
};

bool multiply(rt::Call* call, const Products& products, const Sources& sources, const Result& result);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
