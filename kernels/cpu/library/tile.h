// The register-tiled inner kernel of every matrix product.
#pragma once

#include "kernels/cpu/library/blocks.h"
#include "kernels/cpu/library/lookahead.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// A tile's sums take 12 of 16 registers, or 24 of 32.
constexpr int tile_rows = 6;
constexpr int tile_vectors = lanes == 16 ? 4 : 2;
constexpr i64 tile_columns = i64{tile_vectors} * lanes;

// Fewer sums than this leave the FMA units waiting for their own results, so low tiles are wider, and
// narrow ones taller.
constexpr int least_sums = 8, tall_tile_rows = 14;
constexpr int widest_tile(i64 rows) {
  return rows <= 2 ? static_cast<int>(greater(least_sums / rows, tile_vectors)) : tile_vectors;
}

// A product no wider than one tile: out (+)= left[rows, depth] x right[depth, columns].
struct Strip {
  const f32* left;
  i64 left_stride;
  const f32* right;  // Readable up to a whole number of vectors.
  i64 panel_stride;
  f32* out;
  i64 out_stride;
  i64 rows, depth, columns;
  bool accumulates;
  const f32* upcoming;   // Panels like `right` to prefetch on the way. They need not exist.
  Lookahead* lookahead;  // Takes a step with each tile, unless it is null.
};

enum class Operands : u8 {
  packed,           // Rows of the left are dense, and the right is in panels.
  dense,            // The right is [depth][tile_columns].
  transposed_left,  // Likewise, and `left_stride` is the step in depth between dense columns.
};

// The arithmetic on words. Others are in words.cpp, and may take a word's parts in several passes.
struct FloatDot {
  using Sum = Floats;
  static constexpr int passes = 1;
  static constexpr int left_words = 1;  // In a step.
  INGOT_INLINE static Floats left(const f32* words, int /*pass*/) { return *words; }
  INGOT_INLINE static Floats right(Floats words, int /*pass*/) { return words; }
  INGOT_INLINE static Floats add_products(Floats a, Floats b, Floats sums) { return fma(a, b, sums); }
  INGOT_INLINE static Floats add(Floats a, Floats b) { return a + b; }
};

template <int rows, int vectors, class Sum = Floats>
struct Sums {
  Sum at[rows][vectors];
};

template <int rows, int vectors, class Sum>
INGOT_INLINE Sums<rows, vectors> as_words(const Sums<rows, vectors, Sum>& sums) {
  Sums<rows, vectors> words;
#pragma unroll
  for (int i = 0; i < rows * vectors; ++i)
    words.at[i / vectors][i % vectors] = same_bits<Floats>(sums.at[i / vectors][i % vectors]);
  return words;
}

// Writes a tile of which some rows or lanes are not wanted.
template <class Dot>
[[gnu::noinline]] void store_partial_tile(const Floats* sums, i64 rows, i64 vectors, const Strip& strip,
                                          f32* out) {
  for (i64 row = 0; row < rows; ++row, out += strip.out_stride, sums += vectors) {
    for_each_vector(strip.columns, [&](i64 i, auto span) {
      store(out + i, strip.accumulates ? Dot::add(sums[i / lanes], load(out + i, span)) : sums[i / lanes],
            span);
    });
  }
}

template <class Dot = FloatDot, int rows, int vectors>
[[gnu::always_inline]] inline void store_tile(Sums<rows, vectors> sums, const Strip& strip, f32* out,
                                              i64 live_rows = rows) {
  const i64 stride = strip.out_stride;
  if (strip.columns != i64{vectors} * lanes || live_rows != rows) {
    const Sums<rows, vectors> spilled = sums;
    store_partial_tile<Dot>(&spilled.at[0][0], live_rows, vectors, strip, out);
    return;
  }
  if (strip.accumulates) {
#pragma unroll
    for (i64 i = 0; i < rows; ++i) {
#pragma unroll
      for (i64 j = 0; j < vectors; ++j)
        sums.at[i][j] = Dot::add(sums.at[i][j], load(out + i * stride + j * lanes, Full{}));
    }
  }
#pragma unroll
  for (i64 i = 0; i < rows; ++i) {
#pragma unroll
    for (i64 j = 0; j < vectors; ++j) store(out + i * stride + j * lanes, sums.at[i][j], Full{});
  }
}

// Where a run of tiles starts, and how far it moves the prefetch with each step in depth.
struct TileRun {
  i64 first_row, tiles;
  const char* prefetch;
  i64 prefetch_step;
};

// Where vector number `vector` of a step in depth lies.
constexpr i64 panel_offset(i64 vector, i64 panel_stride) {
  return vector * lanes / panel_width * panel_stride + vector * lanes % panel_width;
}

// The state of one tile on its way through the depth.
template <Operands operands, class Dot, int rows, int vectors>
struct TileWalk {
  static constexpr bool is_packed = operands == Operands::packed;
  static constexpr i64 right_step = is_packed ? panel_width : tile_columns;

  const f32* left;
  const f32* right;
  const char* prefetch;
  i64 left_stride, panel_stride, prefetch_step;
  Sums<rows, vectors, typename Dot::Sum> sums{};

  // Takes `steps` steps, and prefetches one line of each panel for every `period` of them.
  template <int steps, int period>
  INGOT_INLINE void advance() {
    const i64 row_stride = operands == Operands::transposed_left ? 1 : left_stride;
    const i64 left_step = operands == Operands::transposed_left ? left_stride : Dot::left_words;
    // Hiding where the lower rows begin leaves each address one base and one scaled index.
    const f32* thirds[ceil_div(rows, 3)] = {left};
#pragma unroll
    for (i64 i = 3; i < rows; i += 3) {
      const f32* lower = left + i * row_stride;
      if (operands != Operands::transposed_left) asm("" : "+r"(lower));
      thirds[i / 3] = lower;
    }
#pragma unroll
    for (i64 turn = 0; turn < i64{steps} * Dot::passes; ++turn) {
      const i64 k = turn / Dot::passes;
      const int pass = turn % Dot::passes;
      Floats factors[vectors];
#pragma unroll
      for (i64 j = 0; j < vectors; ++j)
        factors[j] = Dot::right(load(right + k * right_step + panel_offset(j, panel_stride), Full{}), pass);
#pragma unroll
      for (i64 panel = k % period; is_packed && pass == 0 && panel * panel_width < i64{vectors} * lanes;
           panel += period)
        __builtin_prefetch(prefetch + panel * panel_stride * sizeof(f32), 0, 2);
      if (pass == 0 && k % period == period - 1) prefetch += period * prefetch_step;
#pragma unroll
      for (i64 i = 0; i < rows; ++i) {
        const Floats factor = Dot::left(thirds[i / 3] + i % 3 * row_stride + k * left_step, pass);
#pragma unroll
        for (i64 j = 0; j < vectors; ++j)
          sums.at[i][j] = Dot::add_products(factor, factors[j], sums.at[i][j]);
      }
      finish_step(sums.at);
      // Keeping the words for the next pass would spill the sums.
      if (Dot::passes > 1) asm volatile("" ::: "memory");
    }
    left += steps * left_step;
    right += steps * right_step;
  }
};

// A core that issues four operations a cycle has few to spare beside its FMAs. So the loop is unrolled, and
// where several tiles share a line's prefetch, it is issued less often.
template <Operands operands, class Dot, int rows, int vectors>
void multiply_tiles(const Strip& strip, const TileRun& run) {
  using Walk = TileWalk<operands, Dot, rows, vectors>;
  constexpr int unrolled = 4;
  constexpr bool is_common =
      vectors == tile_vectors ? rows * vectors >= least_sums : Walk::is_packed && rows >= tile_rows - 1;
  constexpr bool is_unrolled = is_common && Dot::passes == 1;
  constexpr bool may_be_sparse = is_unrolled && Walk::is_packed && rows >= tile_rows - 1;
  const bool is_sparse = may_be_sparse && run.prefetch_step * unrolled <= line_floats * i64{sizeof(f32)};
  const i64 row_stride = operands == Operands::transposed_left ? 1 : strip.left_stride;
  const char* prefetch = run.prefetch;
#pragma nounroll
  for (i64 tile = 0; tile < run.tiles; ++tile) {
    const i64 row = run.first_row + tile * rows;
    Walk walk{strip.left + row * row_stride,
              strip.right,
              prefetch,
              strip.left_stride,
              Walk::is_packed ? strip.panel_stride : panel_width,
              run.prefetch_step};
    i64 rest = strip.depth;
#pragma nounroll
    for (; is_sparse && rest >= unrolled; rest -= unrolled) walk.template advance<unrolled, unrolled>();
#pragma nounroll
    for (; is_unrolled && rest >= unrolled; rest -= unrolled) walk.template advance<unrolled, 1>();
#pragma nounroll
    for (; rest > 0; --rest) walk.template advance<1, 1>();
    prefetch = walk.prefetch;
    store_tile<Dot>(as_words(walk.sums), strip, strip.out + row * strip.out_stride);
    if (strip.lookahead != nullptr) strip.lookahead->step();
  }
}

// Finds the instance of `multiply_tiles` for a shape that is known at run time.
template <Operands operands, class Dot, int most_rows = tile_rows, int most_vectors = tile_vectors>
[[gnu::always_inline]] inline void multiply_tiles_of(i64 rows, i64 vectors, const Strip& strip,
                                                     const TileRun& run) {
  if constexpr (most_rows > 1 && most_vectors == tile_vectors) {
    if (rows < most_rows) return multiply_tiles_of<operands, Dot, most_rows - 1>(rows, vectors, strip, run);
  }
  if constexpr (most_vectors > 1) {
    if (vectors < most_vectors) {
      return multiply_tiles_of<operands, Dot, most_rows, most_vectors - 1>(rows, vectors, strip, run);
    }
  }
  if constexpr (operands == Operands::packed && most_vectors == tile_vectors) {
    if (vectors > tile_vectors)
      return multiply_tiles<operands, Dot, most_rows, widest_tile(most_rows)>(strip, run);
  }
  multiply_tiles<operands, Dot, most_rows, most_vectors>(strip, run);
}

template <Operands operands, class Dot = FloatDot>
void multiply_strip(const Strip& strip);

template <class Dot>
void multiply_tall_tiles(Strip strip) {
  const i64 tiles = strip.rows / tall_tile_rows, done = tiles * tall_tile_rows;
  const i64 step = ceil_div(panel_width * sizeof(f32), tiles);
  multiply_tiles<Operands::packed, Dot, tall_tile_rows, 1>(
      strip, {0, tiles, reinterpret_cast<const char*>(strip.upcoming), step});
  strip.rows -= done, strip.left += done * strip.left_stride, strip.out += done * strip.out_stride;
  if (strip.rows > 0) multiply_strip<Operands::packed, Dot>(strip);
}

// `strip.columns` is at most `tile_columns`, or with packed operands exactly the width of `widest_tile`.
template <Operands operands, class Dot>
[[gnu::noinline]] void multiply_strip(const Strip& strip) {
  if constexpr (lanes == 16 && operands == Operands::packed && Dot::passes == 1) {
    if (strip.columns <= lanes && strip.rows >= tall_tile_rows) return multiply_tall_tiles<Dot>(strip);
  }
  // The last few tiles are each one row lower, so that none is very low.
  const i64 tiles = ceil_div(strip.rows, tile_rows);
  const i64 height = tiles >= tile_rows ? tile_rows : ceil_div(strip.rows, tiles);
  const i64 lower_tiles = tiles * height - strip.rows;
  const i64 full_tiles = tiles - lower_tiles;
  const i64 vectors = ceil_div(strip.columns, lanes);
  // The tiles share the prefetching, which so runs at an even pace.
  const i64 step = operands == Operands::packed ? ceil_div(panel_width * sizeof(f32), tiles) : 0;
  const char* prefetch = reinterpret_cast<const char*>(strip.upcoming);
  const TileRun runs[] = {
      {0, full_tiles, prefetch, step},
      {full_tiles * height, lower_tiles, prefetch + full_tiles * strip.depth * step, step}};
#pragma nounroll
  for (i64 i = 0; i < (lower_tiles > 0 ? 2 : 1); ++i)
    multiply_tiles_of<operands, Dot>(height - i, vectors, strip, runs[i]);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
