#include "kernels/cpu/library/sparse.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

// Rows share no weights here, so each FMA has a load. Eight sums hide its latency.
constexpr int sparse_sums = 8;

template <int vectors>
struct Panels {
  static constexpr int count = vectors * lanes / panel_width;
  const f32* at[count];

  INGOT_INLINE explicit Panels(const Strip& strip) {
#pragma unroll
    for (i64 j = 0; j < count; ++j) {
      at[j] = strip.right + j * strip.panel_stride;
      asm("" : "+r"(at[j]));  // Leaves each address one base and the step.
    }
  }
};

template <int vectors>
struct RowWalk {
  const f32* left;
  u64 steps;
  Floats sums[vectors] = {};

  INGOT_INLINE void advance(const Panels<vectors>& panels) {
    const i64 k = __builtin_ctzll(steps);
    steps &= steps - 1;
    const Floats factor = left[k];
#pragma unroll
    for (i64 j = 0; j < vectors; ++j) {
      const f32* weights = panels.at[j * lanes / panel_width] + k * panel_width + j * lanes % panel_width;
      sums[j] = fma(factor, load(weights, Full{}), sums[j]);
    }
  }

  INGOT_INLINE void finish(const Panels<vectors>& panels, f32* out, bool accumulates) {
#pragma nounroll
    while (steps != 0) advance(panels);
#pragma unroll
    for (i64 j = 0; j < vectors; ++j) {
      f32* to = out + j * lanes;
      store(to, accumulates ? sums[j] + load(to, Full{}) : sums[j], Full{});
    }
  }
};

// `steps` has a word for each row. Every loop here ends unforeseen, so little may wait for the next to start.
template <int vectors>
[[gnu::noinline]] void multiply_rows(const Strip& given, const u64* steps, u64 upcoming_steps) {
  constexpr int rows = sparse_sums / vectors;
  const Strip strip = given;  // Stores cannot alias a copy.
  const Panels<vectors> panels(strip);
  const i64 onward = strip.upcoming - strip.right;
  const i64 prefetches = ceil_div(__builtin_popcountll(upcoming_steps), ceil_div(strip.rows, rows));
  const f32* left = strip.left;
  f32* out = strip.out;
  for (i64 rest = strip.rows; rest > 0; rest -= rows, steps += rows, out += rows * strip.out_stride) {
#pragma nounroll
    for (i64 i = 0; i < prefetches && upcoming_steps != 0; ++i, upcoming_steps &= upcoming_steps - 1) {
      const i64 step = onward + __builtin_ctzll(upcoming_steps) * panel_width;
#pragma unroll
      for (const f32* panel : panels.at) __builtin_prefetch(panel + step, 0, 2);
    }
    RowWalk<vectors> upper{left, steps[0]};
    RowWalk<vectors> lower{left + strip.left_stride, rows > 1 && rest > 1 ? steps[1] : 0};
    left += rows * strip.left_stride;
#pragma unroll
    for (i64 i = 0; i < rows * sparse_slice; i += line_floats)
      __builtin_prefetch(left + i / sparse_slice * strip.left_stride + i % sparse_slice);
#pragma nounroll
    while (upper.steps != 0 && lower.steps != 0) upper.advance(panels), lower.advance(panels);
    upper.finish(panels, out, strip.accumulates);
    if (rows > 1 && rest > 1) lower.finish(panels, out + strip.out_stride, strip.accumulates);
  }
}

void multiply_in_full(Strip strip) {
  for (i64 rest = strip.columns; rest > 0; rest -= tile_columns, strip.out += tile_columns) {
    strip.columns = lesser(rest, tile_columns);
    multiply_strip<Operands::packed>(strip);
    strip.right += tile_columns / panel_width * strip.panel_stride;
  }
}

// Few rows leave many steps of the weights unread, and are bound by the others.
u64 steps_in_use(const Nonzeros& nonzeros, i64 rows, i64 step) {
  u64 steps = 0;
  for (i64 row = 0; row < rows && steps != ~u64{0}; ++row) steps |= nonzeros.slice(row, step);
  return steps;
}

}  // namespace

Nonzeros find_nonzeros(Operand matrix, i64 rows, i64 columns, f32 most_density, f32* buffer) {
  constexpr i64 word_bytes = lanes / 8;
  const i64 words = ceil_div(columns, lanes);
  u8* const bits = reinterpret_cast<u8*>(buffer);
  i64 count = 0;
  for (i64 row = 0; row < rows; ++row) {
    const f32* from = matrix.data + row * matrix.stride;
    u8* to = bits + row * words * word_bytes;
    const auto mark = [&](Floats values) {
      const u32 found = lane_bits(ne(values, Floats(0)));
      __builtin_memcpy(to, &found, word_bytes);
      to += word_bytes;
      count += __builtin_popcount(found);
    };
    for (i64 i = 0; i + lanes <= columns; i += lanes) mark(load_all(from + i));
    if (columns % lanes != 0) mark(load_up_to(from + columns / lanes * lanes, columns % lanes));
  }
  const bool repays = static_cast<f32>(count) <= most_density * static_cast<f32>(rows * columns);
  return {repays ? bits : nullptr, 0, words * lanes};
}

void multiply_sparse_strip(const Strip& strip, const Nonzeros& nonzeros, u64 upcoming_steps) {
  if (strip.columns < sparse_columns / 2) return multiply_in_full(strip);
  u64 steps[most_sparse_rows];
  const u64 within = bits_in({0, strip.depth});
#pragma clang loop vectorize(disable) unroll(disable)
  for (i64 row = 0; row < strip.rows; ++row) steps[row] = nonzeros.slice(row, 0) & within;
  strip.columns == sparse_columns ? multiply_rows<sparse_sums>(strip, steps, upcoming_steps)
                                  : multiply_rows<sparse_sums / 2>(strip, steps, upcoming_steps);
}

void multiply_sparse_block(const BlockProduct& product, const Nonzeros& nonzeros) {
  const auto& [left, right, depth, block, accumulates, upcoming] = product;
  const i64 rows = block.rows.size(), columns = block.columns.size();
  block.lookahead->spread_over(ceil_div(columns, sparse_columns) * depth.slices());
  Strip strip{
      .left_stride = left.stride, .panel_stride = right.stride, .out_stride = block.out_stride, .rows = rows};
  for (i64 column = 0; column < columns; column += strip.columns) {
    const f32* panels = right.data + column / panel_width * right.stride;
    strip.columns = sparse_strip_columns(columns - column);
    const bool is_last = column + strip.columns == columns;
    strip.out = block.out + column;
    for (i64 step = 0; step < depth.steps; step += sparse_slice) {
      const i64 next = step + sparse_slice < depth.steps ? step + sparse_slice : 0;
      strip.left = left.data + step;
      strip.right = panels + step * panel_width;
      strip.depth = lesser(sparse_slice, depth.steps - step);
      strip.accumulates = accumulates || step > 0;
      strip.upcoming = next > 0  ? panels + next * panel_width
                       : is_last ? upcoming
                                 : panels + strip.columns / panel_width * right.stride;
      multiply_sparse_strip(strip, {nonzeros.bits, step, nonzeros.stride},
                            steps_in_use(nonzeros, rows, next));
      block.lookahead->step();
    }
  }
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
