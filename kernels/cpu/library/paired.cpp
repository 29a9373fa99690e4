// The paired product's preparation, register tile and blocking.
#include "kernels/cpu/library/paired.h"

#include "kernels/cpu/library/tile.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr i64 left_block_floats = 64 * 1024;
constexpr i64 result_block_floats = 16 * 1024;
constexpr i64 most_block_rows = 160;
constexpr i64 least_block_rows = 64;
constexpr i64 summed_block_columns = 1024;  // When the depth takes several blocks.

constexpr i64 least_rows = 16;

// One period of a tile's rows: [row][step].
constexpr int line_size = paired_rows * pairing_period;
using Line = Lanes<f32, line_size>;
using PerRow = Lanes<f32, paired_rows>;
using RowMask = Lanes<i32, paired_rows>;
static_assert(paired_rows == 4 && pairing_period == 4);

// A prepared slice of a tile's rows. Its lines follow it.
struct alignas(Line) TileHead {
  PerRow pair_sums;  // Negated.
  PerRow unscale;
  RowMask is_plain;  // Such a row has zeros here.
};

// What a buffer starts with. Room to gather rows follows, and then the tiles of one slice after the other.
struct alignas(Line) BufferHead {
  i64 end_row, end_depth;  // Lets the next block of the same rows skip their preparation.
  bool has_plain_rows;
};
constexpr i64 gathered_rows = 32;
constexpr i64 first_tile = line_floats + gathered_rows * buffered_stride(pairing_depth);

constexpr i64 tile_floats(i64 depth) { return (1 + ceil_div(depth, pairing_period)) * line_size; }

INGOT_INLINE Line join(const PerRow (&rows)[paired_rows]) {
  return __builtin_shufflevector(__builtin_shufflevector(rows[0], rows[1], 0, 1, 2, 3, 4, 5, 6, 7),
                                 __builtin_shufflevector(rows[2], rows[3], 0, 1, 2, 3, 4, 5, 6, 7), 0, 1, 2,
                                 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
}

template <class V>
INGOT_INLINE auto spread(V per_row) {
  return __builtin_shufflevector(per_row, per_row, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3);
}

bool is_all_zero(const f32* row, i64 depth) {
  bool is_zero = true;
  for_each_vector(depth, [&](i64 k, auto span) { is_zero &= all(eq(load(row + k, span), Floats(0))); });
  return is_zero;
}

struct RowSums {
  PerRow squares, pairs;
};

// Meanwhile it prefetches the rows that lie `ahead`.
RowSums interleave_rows(const f32* const (&rows)[paired_rows], i64 depth, i64 ahead, Line* lines) {
  Line squares = 0, pairs = 0;
  PerRow parts[paired_rows];
  i64 k = 0;
#pragma nounroll
  for (; k + pairing_period <= depth; k += pairing_period) {
    for (i64 i = 0; i < paired_rows; ++i) __builtin_memcpy(&parts[i], rows[i] + k, sizeof(PerRow));
    __builtin_prefetch(rows[k / pairing_period % paired_rows] + ahead + k);
    const Line line = *lines++ = join(parts);
    squares = __builtin_elementwise_fma(line, line, squares);
    pairs = __builtin_elementwise_fma(line, line.s1032547698badcfe, pairs);
  }
  if (k < depth) {
    for (i64 i = 0; i < paired_rows; ++i) {
      const Floats tail = load(rows[i] + k, Tail{depth - k});
      parts[i] = tail.s0123;
    }
    const Line line = *lines = join(parts);
    squares += line * line;
  }
  const auto halves = squares.even + squares.odd;
  return {halves.even + halves.odd, pairs.even.even};
}

// Rows past `count` repeat the first; their results are dropped.
bool prepare_tile(Operand left, i64 count, i64 depth, f32 per_wanted_squares, TileHead* head) {
  constexpr f32 least_squares = 0x1p-60F, most_squares = 0x1p60F;
  using Bits = Lanes<u32, paired_rows>;
  const f32* rows[paired_rows];
  for (i64 i = 0; i < paired_rows; ++i) rows[i] = left.data + (i < count ? i : 0) * left.stride;
  Line* lines = reinterpret_cast<Line*>(head + 1);
  const RowSums sums = interleave_rows(rows, depth, paired_rows * left.stride, lines);
  const RowMask is_scaled = (sums.squares >= least_squares) & (sums.squares <= most_squares);
  // Halving the exponent gives a power of two near the square root, by which scaling is exact.
  const Bits excess = (same_bits<Bits>(sums.squares * per_wanted_squares) / 2 + (64U << 23)) & 0x7f800000U;
  const PerRow scale = is_scaled ? same_bits<PerRow>((254U << 23) - excess) : 0;
  const Line scales = spread(scale);
#pragma unroll 2
  for (i64 i = 0; i < ceil_div(depth, pairing_period); ++i) lines[i] = scales == 0 ? 0 : lines[i] * scales;
  *head = {is_scaled ? -sums.pairs * scale * scale : 0, is_scaled ? same_bits<PerRow>(excess) : 0, 0};
  if (__builtin_reduce_and(is_scaled) != 0) return true;
  for (i64 i = 0; i < count; ++i)
    head->is_plain[i] = is_scaled[i] == 0 && !is_all_zero(rows[i], depth) ? 1 : 0;
  return __builtin_reduce_or(head->is_plain) == 0;
}

// The tile needs every register. These keep their order and work in place, so the compiler needs no more.
INGOT_INLINE Floats sum_of(Floats a, Floats b) {
  Floats sum;
  asm volatile("vaddps %2, %1, %0" : "=v"(sum) : "v"(a), "v"(b));
  return sum;
}
INGOT_INLINE void fma_into(Floats& sum, Floats a, Floats b) {
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
}

template <int vectors>
struct Step {
  INGOT_INLINE Step(const f32* right, i64 panel_stride) {
#pragma unroll
    for (i64 j = 0; j < vectors; ++j) at[j] = load(right + panel_offset(j, panel_stride), Full{});
  }
  Floats at[vectors];
};

template <int vectors>
INGOT_INLINE void add_step(const f32* left, const Step<vectors>& step, Sums<paired_rows, vectors>& sums) {
#pragma unroll
  for (i64 i = 0; i < paired_rows; ++i) {
    const Floats factor = left[i * pairing_period];
#pragma unroll
    for (i64 j = 0; j < vectors; ++j) fma_into(sums.at[i][j], factor, step.at[j]);
  }
}

template <int vectors>
INGOT_INLINE void add_pair(const f32* left, const Step<vectors>& first, const Step<vectors>& second,
                           Sums<paired_rows, vectors>& sums) {
#pragma unroll
  for (i64 i = 0; i < paired_rows; ++i) {
    const Floats x = left[i * pairing_period], y = left[i * pairing_period + 1];
#pragma unroll
    for (i64 j = 0; j < vectors; ++j)
      fma_into(sums.at[i][j], sum_of(x, second.at[j]), sum_of(y, first.at[j]));
  }
}

template <int vectors>
INGOT_INLINE void prefetch_step_of(const char* first_panel, i64 panel_stride) {
#pragma unroll
  for (i64 panel = 0; panel * panel_width < i64{vectors} * lanes; ++panel) {
    __builtin_prefetch(first_panel + panel * panel_stride * sizeof(f32), 0, 2);
  }
}

// `strip.left` is a prepared slice, and `pair_sums` are those of the strip's columns.
template <int vectors>
[[gnu::noinline]] void multiply_paired_strip(const Strip& strip, const f32* pair_sums, i64 upcoming_depth) {
  constexpr i64 unrolled = lanes == 8 ? 4 : 1;  // With narrow vectors, the rate of instructions is the limit.
  const i64 panel_stride = strip.panel_stride;
  const i64 periods = strip.depth / pairing_period, rest = strip.depth % pairing_period;
  // The tiles share the prefetching, with two for each period.
  const i64 prefetches = greater(1, 2 * periods * ceil_div(strip.rows, paired_rows));
  const i64 prefetch_step = ceil_div(upcoming_depth * panel_width * sizeof(f32), prefetches);
  const char* prefetch = reinterpret_cast<const char*>(strip.upcoming);
  const f32* left = strip.left;
#pragma nounroll
  for (i64 row = 0; row < strip.rows; row += paired_rows) {
    const f32* row_sums = left + __builtin_offsetof(TileHead, pair_sums) / sizeof(f32);
    const f32* unscale = left + __builtin_offsetof(TileHead, unscale) / sizeof(f32);
    const f32* right = strip.right;
    const auto step = [&](i64 k) { return Step<vectors>(right + k * panel_width, panel_stride); };
    Sums<paired_rows, vectors> sums;
#pragma unroll
    for (i64 i = 0; i < paired_rows; ++i) {
#pragma unroll
      for (i64 j = 0; j < vectors; ++j) sums.at[i][j] = row_sums[i] - load(pair_sums + j * lanes, Full{});
    }
    left += line_size;
    const auto add_period = [&]() __attribute__((always_inline)) {
      add_pair(left, step(0), step(1), sums);
      prefetch_step_of<vectors>(prefetch, panel_stride);
      add_step(left + 2, step(2), sums);
      prefetch_step_of<vectors>(prefetch + prefetch_step, panel_stride);
      add_step(left + 3, step(3), sums);
      left += line_size;
      right += pairing_period * panel_width;
      prefetch += 2 * prefetch_step;
    };
#pragma nounroll
    for (i64 n = periods / unrolled; n > 0; --n) {
#pragma unroll
      for (i64 i = 0; i < unrolled; ++i) add_period();
    }
#pragma nounroll
    for (i64 n = periods % unrolled; n > 0; --n) add_period();
#pragma nounroll
    for (i64 k = 0; k < rest; ++k) add_step(left + k, step(k), sums);
    left += rest > 0 ? line_size : 0;
#pragma unroll
    for (i64 i = 0; i < paired_rows; ++i) {
#pragma unroll
      for (i64 j = 0; j < vectors; ++j)
        sums.at[i][j] = fma(sums.at[i][j], Floats(unscale[i]), Floats(0));  // Never -0.
    }
    store_tile(sums, strip, strip.out + row * strip.out_stride, lesser(paired_rows, strip.rows - row));
    if (strip.lookahead != nullptr) strip.lookahead->step();
  }
}

}  // namespace

bool suits_pairing(const rt::Call* call, const Products& products, const f32* pairing) {
  const bool fills_tiles = 10 * round_up(products.rows, paired_rows) <= 11 * products.rows;
  return call->has_spare_adders && pairing != nullptr && *pairing > 0 && products.rows >= least_rows &&
         fills_tiles && is_worth_pairing(products.depth, products.columns);
}

i64 PairedProduct::buffer_floats(i64 rows, i64 depth) {
  return first_tile +
         ceil_div(rows, paired_rows) * ceil_div(depth, pairing_depth) * tile_floats(pairing_depth);
}

void PairedProduct::prepare(Range rows, Range depth, f32* buffer) const {
  bool is_all_scaled = true;
  f32* tile = buffer + first_tile;
  for (i64 k = depth.begin; k < depth.end; k += pairing_depth) {
    const Range steps = clipped(k, pairing_depth, depth.end);
    const f32 per_wanted_squares = 1 / (*pairing_ * *pairing_ * static_cast<f32>(steps.size()));
    for (i64 first = rows.begin; first < rows.end; first += gathered_rows) {
      const Range part = clipped(first, gathered_rows, rows.end);
      const Operand left = left_(0, part, steps, buffer + line_floats);
      for (i64 row = 0; row < part.size(); row += paired_rows, tile += tile_floats(steps.size())) {
        is_all_scaled &=
            prepare_tile({left.data + row * left.stride, left.stride}, lesser(paired_rows, part.size() - row),
                         steps.size(), per_wanted_squares, reinterpret_cast<TileHead*>(tile));
      }
    }
  }
  *reinterpret_cast<BufferHead*>(buffer) = {rows.end, depth.end, !is_all_scaled};
}

void PairedProduct::multiply(const Block& block, Range depth, f32* buffer, const f32* upcoming) const {
  const i64 rows = block.rows.size();
  const i64 slice_floats = ceil_div(rows, paired_rows) * tile_floats(pairing_depth);
  for (Range columns{0, block.columns.begin}; columns.end < block.columns.end;) {
    const bool is_whole = block.columns.end - columns.end >= tile_columns;
    columns = clipped(columns.end, is_whole ? tile_columns : panel_width, block.columns.end);
    const f32* next_strip = columns.end == block.columns.end
                                ? upcoming
                                : packed_part(packed_, depth_, depth, {columns.end, 0}).data;
    const f32* slice = buffer + first_tile;
    for (i64 k = depth.begin; k < depth.end; k += pairing_depth, slice += slice_floats) {
      const Range steps = clipped(k, pairing_depth, depth.end);
      const Operand right = packed_part(packed_, depth_, steps, columns);
      const Strip strip{slice,
                        0,
                        right.data,
                        right.stride,
                        block.out + columns.begin - block.columns.begin,
                        block.out_stride,
                        rows,
                        steps.size(),
                        columns.size(),
                        k > 0,
                        steps.end == depth.end ? next_strip : right.data + pairing_depth * panel_width,
                        block.lookahead};
      const f32* pair_sums =
          pairing_ + pairing_header + k / pairing_depth * round_up(columns_, panel_width) + columns.begin;
      const i64 upcoming_depth =
          lesser(pairing_depth, depth.end - (steps.end == depth.end ? depth.begin : steps.end));
      __builtin_prefetch(pair_sums + tile_columns);
      constexpr decltype(&multiply_paired_strip<tile_vectors>) kernels[] = {
          multiply_paired_strip<panel_width / lanes>, multiply_paired_strip<tile_vectors>};
      kernels[is_whole ? 1 : 0](strip, pair_sums, upcoming_depth);
    }
  }
  if (reinterpret_cast<const BufferHead*>(buffer)->has_plain_rows) add_plain_rows(block, depth, buffer);
}

void PairedProduct::add_plain_rows(const Block& block, Range depth, f32* buffer) const {
  const f32* tile = buffer + first_tile;
  for (i64 k = depth.begin; k < depth.end; k += pairing_depth) {
    const Range steps = clipped(k, pairing_depth, depth.end);
    const Operand right = packed_part(packed_, depth_, steps, block.columns);
    for (i64 i = 0; i < block.rows.size(); ++i) {
      const TileHead* head =
          reinterpret_cast<const TileHead*>(tile + i / paired_rows * tile_floats(steps.size()));
      if (head->is_plain[i % paired_rows] == 0) continue;
      const Range row = clipped(block.rows.begin + i, 1, block.rows.end);
      const Block line{0, row, block.columns, block.out + i * block.out_stride, block.out_stride};
      multiply_block(left_(0, row, steps, buffer + line_floats), right, {steps.size()}, line, true,
                     right.data);
    }
    tile += ceil_div(block.rows.size(), paired_rows) * tile_floats(steps.size());
  }
}

bool PairedProduct::run(rt::Call* call, const Products& products, const Result& result) const {
  const i64 tallest = lesser(most_block_rows, greater(least_block_rows, left_block_floats / depth_));
  const Split rows = Split::at_most(tallest, products.rows, paired_rows);
  const Split depth =
      Split::at_most(round_up(left_block_floats / rows.longest(), pairing_depth), depth_, pairing_depth);
  const i64 widest = depth.parts > 1 ? summed_block_columns : result_block_floats / rows.longest();
  Grid grid{rows, Split::at_most(widest, columns_, tile_columns), useful_threads(call, products.work())};
  grid.balance(1);
  const auto compute = [&](const Block& block, f32* buffer) {
    const auto& prepared = *reinterpret_cast<const BufferHead*>(buffer);

    for (i64 part = 0; part < depth.parts; ++part) {
      const Range steps = depth[part];
      if (prepared.end_row != block.rows.end || prepared.end_depth != steps.end)
        prepare(block.rows, steps, buffer);
      const Operand next = part + 1 < depth.parts
                               ? packed_part(packed_, depth_, {steps.end, 0}, block.columns)
                               : packed_part(packed_, depth_, {}, {block.columns.end % columns_, 0});
      Lookahead lookahead = lookahead_for(products, block, depth, part);
      lookahead.spread_over(block.rows.size() / paired_rows * (block.columns.size() / tile_columns) *
                            ceil_div(steps.size(), pairing_depth));
      multiply(block.with(lookahead), steps, buffer, next.data);
    }
  };
  return compute_blocks(call, products, grid, buffer_floats(grid.rows.longest(), depth.longest()), result,
                        compute);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
