// A block's product on AMX. A panel's 16 steps are one operand tile as they lie. The sums take 2 x 2 tiles,
// and each strip of two panels stays in L1 while the rows pass over it.
#pragma once

#include "kernels/cpu/library/narrow/x86/dots.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

constexpr i64 amx_side = 16;

// Sums are in tiles 0 to 3, the left operand in 4 and 5, and the right in 6 and 7.
inline void configure_amx(i64 rows) {
  struct alignas(64) {
    u8 palette = 1, unused[15] = {};
    u16 row_bytes[16] = {};
    u8 rows[16] = {};
  } shapes;
  const i64 upper = lesser(rows, amx_side), lower = greater(rows - amx_side, 1);
  const i64 heights[] = {upper, upper, lower, lower, upper, lower, amx_side, amx_side};
  for (int tile = 0; tile < 8; ++tile) {
    shapes.row_bytes[tile] = amx_side * sizeof(f32);
    shapes.rows[tile] = heights[tile];
  }
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

template <int tile>
INGOT_INLINE void load_amx(const f32* from, i64 stride) {
  asm volatile("tileloadd (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(tile) : "memory");
}

// For what is not read again soon.
template <int tile>
INGOT_INLINE void stream_amx(const f32* from, i64 stride) {
  asm volatile("tileloaddt1 (%0,%1,4), %%tmm%c2" ::"r"(from), "r"(stride), "i"(tile) : "memory");
}

template <class Dot, int tile>
INGOT_INLINE void multiply_amx() {
  if constexpr (__is_same(Dot, PairDot)) {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(tile), "i"(4 + tile / 2), "i"(6 + tile % 2));
  } else {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(tile), "i"(4 + tile / 2), "i"(6 + tile % 2));
  }
}

// The sums of `tall` + 1 by `wide` + 1 tiles, which start at `row` and `column` of the block.
template <class Dot, bool tall, bool wide>
struct AmxSums {
  const BlockProduct& product;
  i64 row, column;

  template <class Action>
  INGOT_INLINE void for_each_tile(const Action& action) const {
    const i64 stride = product.block.out_stride;
    f32* const first = product.block.out + row * stride + column;
    action.template operator()<0>(first, stride);
    if (wide) action.template operator()<1>(first + amx_side, stride);
    if (tall) action.template operator()<2>(first + amx_side * stride, stride);
    if (tall && wide) action.template operator()<3>(first + amx_side * stride + amx_side, stride);
  }

  // With each step, `lines` of each of the two panels at `upcoming` are prefetched.
  void compute(i64 steps, const f32* upcoming, i64 lines) const {
    for_each_tile([&]<int tile>(f32* out, i64 stride) {
      if (product.accumulates) return load_amx<tile>(out, stride);
      asm volatile("tilezero %%tmm%c0" ::"i"(tile));
    });
    const auto [left_stride, panel_stride] = Range{product.left.stride, product.right.stride};
    const f32* left = product.left.data + row * left_stride;
    const f32* right = product.right.data + column / panel_width * panel_stride;
    for (i64 k = 0; k < steps; k += amx_side) {
      stream_amx<4>(left + k, left_stride);
      load_amx<6>(right + k * panel_width, panel_width);
      multiply_amx<Dot, 0>();
      if (wide) load_amx<7>(right + panel_stride + k * panel_width, panel_width), multiply_amx<Dot, 1>();
      if (tall) stream_amx<5>(left + amx_side * left_stride + k, left_stride), multiply_amx<Dot, 2>();
      if (tall && wide) multiply_amx<Dot, 3>();
#pragma nounroll
      for (i64 line = 0; line < lines; ++line, upcoming += line_floats) {
        __builtin_prefetch(upcoming, 0, 2);
        __builtin_prefetch(upcoming + panel_stride, 0, 2);
      }
      if (product.block.lookahead != nullptr) product.block.lookahead->step();
    }
    for_each_tile([]<int tile>(f32* out, i64 stride) {
      asm volatile("tilestored %%tmm%c2, (%0,%1,4)" ::"r"(out), "r"(stride), "i"(tile) : "memory");
    });
  }
};

// Bands of `height` rows. The first ones of a block share the prefetching.
template <class Dot, bool tall>
void multiply_amx_bands(const BlockProduct& product, Range rows, i64 height, i64 steps, i64 columns) {
  if (rows.size() == 0) return;
  configure_amx(height);
  const i64 lines = rows.begin == 0 ? ceil_div(amx_side, rows.size() / height) : 0;
  for (i64 column = 0; column < columns; column += 2 * amx_side) {
    const i64 next = column + 2 * amx_side;
    const f32* upcoming =
        next < columns ? product.right.data + next / panel_width * product.right.stride : product.upcoming;
    for (i64 row = rows.begin; row < rows.end; row += height, upcoming += lines * steps) {
      next <= columns ? AmxSums<Dot, tall, true>{product, row, column}.compute(steps, upcoming, lines)
                      : AmxSums<Dot, tall, false>{product, row, column}.compute(steps, upcoming, lines);
    }
  }
}

// `Dot` takes the steps and the columns that fill no tile.
template <class Dot>
void multiply_on_amx(const BlockProduct& product) {
  const CacheBlock& block = product.block;
  const i64 steps = product.depth.steps / amx_side * amx_side;
  const i64 columns = steps == 0 ? 0 : block.columns.size() / amx_side * amx_side;
  const auto finish = [&](i64 step, Range part) {
    if (step == product.depth.steps || part.size() == 0) return;
    const auto [left, right] = Halves<Operand>{product.left, product.right};
    multiply_in_registers<Dot>(
        {{left.data + step, left.stride},
         {right.data + part.begin / panel_width * right.stride + step * panel_width, right.stride},
         {product.depth.steps - step},
         {block.index, block.rows, part, block.out + part.begin, block.out_stride},
         product.accumulates || step > 0,
         product.upcoming});
  };
  if (columns > 0) {
    const i64 rows = block.rows.size(), rest = rows % (2 * amx_side);
    multiply_amx_bands<Dot, true>(product, {0, rows - rest}, 2 * amx_side, steps, columns);
    (rest > amx_side ? multiply_amx_bands<Dot, true>
                     : multiply_amx_bands<Dot, false>)(product, {rows - rest, rows}, rest, steps, columns);
    asm volatile("tilerelease");
  }
  finish(steps, {0, columns});
  finish(0, {columns, block.columns.size()});
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
