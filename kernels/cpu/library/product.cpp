// A block of the left operand stays in L2 while the panels of the right stream past it, each one prefetched
// during the work on the one before. An element's order of summation depends on the sizes alone.
#include "kernels/cpu/library/product.h"

#include "kernels/cpu/library/sparse.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr i64 left_block_floats = 56 * 1024;
constexpr i64 right_block_floats = 64 * 1024;  // When it has to be packed first.
constexpr i64 result_block_floats = 32 * 1024;

constexpr i64 most_block_rows = 144;
constexpr i64 least_block_depth = 384;
constexpr i64 most_block_depth = 4096;
constexpr i64 most_block_columns = 1024;
constexpr i64 stream_distance = 512;  // How far ahead a lone tile prefetches.
static_assert(most_block_rows <= most_sparse_rows);

struct Blocking {
  Grid grid;
  Split depth;
};

// A part sums in the order of the whole.
i64 all_rows(const rt::Call* call, const Products& products) {
  return call->part == nullptr ? products.rows : call->part->all_rows;
}

// A small result has too few blocks for the threads, so a deep product is cut into shares that are summed
// apart.
i64 shares_of_depth(const rt::Call* call, const Products& products) {
  constexpr i64 few_blocks = 16, enough_blocks = 32, least_share = 1024;
  const i64 blocks = products.count * ceil_div(all_rows(call, products), 48) * ceil_div(products.columns, 64);
  const bool may_be_cut = products.arithmetic == nullptr && products.kept_floats == 0;
  if (!may_be_cut || blocks >= few_blocks || products.depth < 4 * least_share) return 1;
  return lesser(enough_blocks / blocks, products.depth / least_share);
}

Blocking choose_blocking(const rt::Call* call, const Products& products, bool buffers_right, i64 shares = 1) {
  const i64 unit = products.arithmetic == nullptr ? tile_rows : products.arithmetic->row_unit;
  const Split rows = Split::at_most(most_block_rows, products.rows, unit);
  const i64 whole = all_rows(call, products);
  const i64 height = lesser(Split::at_most(most_block_rows, whole, unit).longest(), whole);
  const i64 deepest =
      buffers_right ? least_block_depth : greater(least_block_depth, left_block_floats / height);
  Split depth = Split::at_most(lesser(deepest, most_block_depth), products.depth,
                               products.most_density > 0 ? sparse_slice : line_floats);
  depth.parts = round_up(depth.parts, shares);
  i64 widest = lesser(most_block_columns, result_block_floats / height);
  if (buffers_right) widest = lesser(widest, right_block_floats / greater(1, depth.longest()));
  const i64 threads = useful_threads(call, products.work());
  const Split columns = Split::at_most(widest, products.columns,
                                       column_unit(products, threads, i64{widest_tile(height)} * lanes));
  Grid grid{rows, columns, threads};
  grid.balance(products.count * shares);
  return {grid, depth};
}

Tasks tasks_for(const Products& products, const Grid& grid, i64 buffer_floats, const Result& result) {
  const i64 result_floats = grid.rows.longest() * whole_lines(grid.columns.longest());
  return {products.count * grid.rows.parts * grid.columns.parts, grid.threads,
          whole_lines(buffer_floats) + (result.data == nullptr ? result_floats : 0), products.kept_floats};
}

i64 left_floats_for(const Blocking& blocking, const Sources& sources) {
  return sources.buffers_left ? blocking.grid.rows.longest() * buffered_stride(blocking.depth.longest()) : 0;
}

// Each band of rows would otherwise fetch a large right operand from far away, and pack it again.
bool suits_packing_first(const Products& products) {
  constexpr i64 most_floats = i64{16} << 20;
  const i64 floats = products.depth * round_up(products.columns, panel_width);
  return products.rows > 2 * most_block_rows && floats > right_block_floats &&
         products.count * floats <= most_floats;
}

bool pack_and_multiply(rt::Call* call, Products products, const Sources& sources, const Result& result) {
  const i64 floats = products.depth * round_up(products.columns, panel_width);
  products.kept_floats = products.count * floats;
  const Blocking blocking = choose_blocking(call, products, false);
  f32* packed =
      scratch_for(call, tasks_for(products, blocking.grid, left_floats_for(blocking, sources), result));
  if (packed == nullptr) return false;
  const Split parts = Split::at_most(256, products.columns, panel_width);
  const auto pack = [&](i64 task, f32*) {
    const i64 index = task / parts.parts;
    const Range columns = parts[task % parts.parts];
    sources.right(index, {0, products.depth}, columns,
                  packed + index * floats + columns.begin * products.depth);
  };
  const auto right = [&](i64 index, Range depth, Range columns, f32*) {
    return packed_part(packed + index * floats, products.depth, depth, columns);
  };
  return run_tasks(call, {products.count * parts.parts, blocking.grid.threads, 0}, pack) &&
         multiply(call, products, {sources.left, right, sources.buffers_left, false}, result);
}

// `compute` fills a block with the sums over some parts of the depth.
bool multiply_in_shares(rt::Call* call, Products products, i64 shares, const Blocking& blocking,
                        i64 buffer_floats, const Result& result,
                        Callback<void(const CacheBlock&, Range parts, f32*)> compute) {
  const i64 floats = products.rows * products.columns, parts = blocking.depth.parts / shares;
  products.kept_floats = products.count * shares * floats;
  f32* sums = scratch_for(call, tasks_for(products, blocking.grid, buffer_floats, result));
  if (sums == nullptr) return false;
  const Products apart{.count = products.count * shares,
                       .rows = products.rows,
                       .depth = products.depth / shares,
                       .columns = products.columns,
                       .kept_floats = products.kept_floats};
  const auto compute_share = [&](CacheBlock block, f32* buffer) {
    const i64 first = block.index % shares * parts;
    block.index /= shares;
    compute(block, {first, first + parts}, buffer);
  };
  const auto add_shares = [&](const CacheBlock& block, f32* /*buffer*/) {
    for (i64 row = block.rows.begin; row < block.rows.end; ++row) {
      const f32* from = sums + block.index * shares * floats + row * products.columns + block.columns.begin;
      for_each_vector(block.columns.size(), [&](i64 i, auto span) {
        Floats total = load(from + i, span);
        for (i64 share = 1; share < shares; ++share) total += load(from + share * floats + i, span);
        store(block.out + (row - block.rows.begin) * block.out_stride + i, total, span);
      });
    }
  };
  return compute_blocks(call, apart, blocking.grid, buffer_floats, {.data = sums}, compute_share) &&
         compute_blocks(call, products, blocking.grid, 0, result, add_shares);
}

void cut_into_equally_many(Grid& grid, i64 count) {
  auto& [rows, columns, threads] = grid;
  constexpr i64 plenty = 12;  // With this many blocks each, one more or less hardly matters.
  for (;;) {
    const i64 blocks = count * rows.parts * columns.parts;
    if (threads == 1 || blocks % threads == 0 || blocks >= plenty * threads) return;
    const bool can_cut_rows = rows.parts < rows.units();
    const bool can_cut_columns = columns.parts < columns.units();
    // Cutting columns comes first, because it leaves each thread its own share of the weights to read.
    if (can_cut_columns && (!can_cut_rows || 2 * columns.longest() >= rows.longest())) {
      ++columns.parts;
    } else if (can_cut_rows) {
      ++rows.parts;
    } else {
      threads = lesser(threads, blocks);
      return;
    }
  }
}

i64 fullest(const Split& split) { return lesser(split.longest(), split.size); }

// In multiply-adds for each step of the depth. Loading a column's weights takes as long as using them on some
// rows, and likewise a row.
f32 time_of(const Grid& grid, i64 count) {
  constexpr f32 rows_for_weights = 3, columns_for_row = 8;
  const auto block = [](f32 rows, f32 columns) {
    return rows * columns + rows_for_weights * columns + columns_for_row * rows;
  };
  const auto mean = [](const Split& split) {
    return static_cast<f32>(split.size) / static_cast<f32>(split.parts);
  };
  const i64 rounds = ceil_div(count * grid.rows.parts * grid.columns.parts, grid.threads);
  return static_cast<f32>(rounds - 1) * block(mean(grid.rows), mean(grid.columns)) +
         block(static_cast<f32>(fullest(grid.rows)), static_cast<f32>(fullest(grid.columns)));
}

}  // namespace

// Wide tiles read their panels faster than L2 delivers them. So all the tiles pass over one slice of the
// panels while it is in L1.
Depth sliced_for_cache(i64 steps, const Products& products) {
  constexpr i64 slice = 64;
  if (products.most_density > 0) return {steps, sparse_slice};
  const bool has_wide_tiles = tile_columns > panel_width && products.columns >= tile_columns;
  const bool repays = has_wide_tiles && products.rows > tile_rows && steps >= 2 * slice;
  return {steps, repays ? slice : steps};
}

// Equally many blocks are no even load if some have two tiles' columns and the others one.
void Grid::balance(i64 count) {
  constexpr i64 most_rounds = 4, least_block = 2048;  // Smaller ones would not repay the search.
  Grid other = *this;
  const i64 fewest_columns = columns.parts;
  cut_into_equally_many(*this, count);
  const i64 most_blocks = most_rounds * threads / greater(count, 1), block = fullest(rows) * fullest(columns);
  const i64 blocks = rows.parts * columns.parts;
  if (threads == 1 || blocks > most_blocks || block < least_block ||
      10 * rows.size * columns.size >= 9 * block * blocks)
    return;
  f32 best = 0.97F * time_of(*this, count);
  for (; other.rows.parts <= lesser(rows.units(), most_blocks); ++other.rows.parts) {
    for (other.columns.parts = fewest_columns;
         other.columns.parts <= lesser(columns.units(), most_blocks / other.rows.parts);
         ++other.columns.parts) {
      if (const f32 time = time_of(other, count); time < best) best = time, *this = other;
    }
  }
  threads = lesser(threads, count * rows.parts * columns.parts);
}

Operand pack_panels(const Strided& matrix, i64 depth, i64 columns, f32* buffer) {
  // Dense rows are cut a few at a time, so that their lines are still in L1 for the next panel.
  const i64 band = matrix.column_stride == 1 ? 8 : depth;
  for (i64 k = 0; k < depth; k += band) {
    const i64 rows = lesser(band, depth - k);
    for (i64 column = 0; column < columns; column += panel_width) {
      f32* to = buffer + column * depth + k * panel_width;
      const i64 width = lesser(panel_width, columns - column);
      if (width < panel_width) fill_floats(0, rows * panel_width, to);
      copy_matrix(matrix.from(k, column), rows, width, to, panel_width);
    }
  }
  return {buffer, depth * panel_width};
}

void deliver(Operand block, Range rows, Range columns, i64 width, const Result& result) {
  if (result.data != nullptr) {
    copy_matrix({block.data, block.stride, 1}, rows.size(), columns.size(),
                result.data + rows.begin * width + columns.begin, width);
  } else {
    result.epilogue.apply(result.epilogue.closure, block.data, block.stride, result.first_row + rows.begin,
                          result.first_row + rows.end, columns.begin, columns.end);
  }
}

bool compute_blocks(rt::Call* call, const Products& products, const Grid& grid, i64 buffer_floats,
                    const Result& result, Callback<void(const CacheBlock&, f32*)> compute) {
  const i64 stride = whole_lines(grid.columns.longest());
  const i64 width = products.side_by_side ? products.count * products.columns : products.columns;
  const bool is_large = products.count * products.rows * products.columns >= Lookahead::least_floats;
  return run_tasks(call, tasks_for(products, grid, buffer_floats, result), [&](i64 task, f32* buffer) {
    // Products side by side read the same rows of their input, so they run one after the other.
    const i64 band = task / grid.columns.parts;
    const i64 index = products.side_by_side ? band % products.count : band / grid.rows.parts;
    const Range rows = grid.rows[products.side_by_side ? band / products.count : band % grid.rows.parts];
    const Range columns = grid.columns[task % grid.columns.parts];
    const i64 row = rows.begin + (products.side_by_side ? 0 : index * products.rows);
    const i64 column = columns.begin + (products.side_by_side ? index * products.columns : 0);
    if (result.data != nullptr) {
      compute({index, rows, columns, result.data + row * width + column, width}, buffer);
      return;
    }
    f32* block = buffer + whole_lines(buffer_floats);
    Lookahead lookahead;
    for (const f32* stream : result.epilogue.streams) {
      if (stream != nullptr && is_large)
        lookahead.add(stream + row * width + column, width, rows.size(), columns.size());
    }
    compute({index, rows, columns, block, stride, &lookahead}, buffer);
    deliver({block, stride}, {row, row + rows.size()}, {column, column + columns.size()}, width, result);
  });
}

Lookahead lookahead_for(const Products& products, const CacheBlock& block, const Split& depth, i64 part) {
  const bool is_last = part + 1 == depth.parts;
  Lookahead lookahead = is_last && block.lookahead != nullptr ? *block.lookahead : Lookahead();
  const auto [left, stride] = products.whole_left;
  if (left == nullptr || products.rows * products.depth < Lookahead::least_floats) return lookahead;
  Range rows = block.rows;
  if (is_last && block.columns.end == products.columns) {
    rows = clipped(rows.end, rows.size(), products.rows);
  } else if (depth.parts == 1) {
    return lookahead;
  }
  const Range steps = depth[is_last ? 0 : part + 1];
  lookahead.add(left + rows.begin * stride + steps.begin, stride, rows.size(), steps.size());
  return lookahead;
}

void multiply_strips(void (*multiply_strip)(const Strip&), const BlockProduct& product, i64 left_words) {
  const auto& [left, right, depth, block, accumulates, upcoming] = product;
  const i64 rows = block.rows.size();
  const i64 widest = i64{widest_tile(rows)} * lanes;
  Strip strip{.left_stride = left.stride,
              .panel_stride = right.stride,
              .out = block.out,
              .out_stride = block.out_stride,
              .rows = rows,
              .lookahead = block.lookahead};
  const f32* panels = right.data;
  for (i64 rest = block.columns.size(); rest > 0; rest -= strip.columns) {
    strip.columns = rest >= widest ? widest : lesser(rest, tile_columns);
    const f32* next = panels + strip.columns / panel_width * right.stride;
    i64 done = 0;
    do {
      strip.left = left.data + done * left_words;
      strip.right = panels + done * panel_width;
      strip.depth = lesser(depth.slice, depth.steps - done);
      strip.accumulates = accumulates || done > 0;
      done += strip.depth;
      strip.upcoming = rest > strip.columns ? next : upcoming;
      if (done < depth.steps) strip.upcoming = panels + done * panel_width;
      if (rows <= tile_rows) strip.upcoming = strip.right + stream_distance;
      multiply_strip(strip);
    } while (done < depth.steps);
    panels = next;
    strip.out += strip.columns;
  }
}

bool multiply(rt::Call* call, const Products& products, const Sources& sources, const Result& result) {
  if (products.count == 0 || products.rows == 0 || products.columns == 0) return true;
  if (sources.buffers_right && suits_packing_first(products))
    return pack_and_multiply(call, products, sources, result);
  const i64 shares = shares_of_depth(call, products);
  const Blocking blocking = choose_blocking(call, products, sources.buffers_right, shares);
  const auto& [grid, depth] = blocking;
  const i64 left_floats = left_floats_for(blocking, sources);
  const i64 right_floats = sources.buffers_right ? depth.longest() * grid.columns.longest() : 0;
  const bool may_skip = products.most_density > 0;
  const i64 nonzero_floats = may_skip ? floats_for_nonzeros(grid.rows.longest(), depth.longest()) : 0;
  const auto compute = [&](const CacheBlock& block, Range parts, f32* buffer) {
    for (i64 part = parts.begin; part < parts.end; ++part) {
      const Range steps = depth[part];
      const Operand left = sources.left(block.index, block.rows, steps, buffer);
      const Operand right = sources.right(block.index, steps, block.columns, buffer + left_floats);
      const i64 onward = part + 1 < depth.parts
                             ? steps.size() * panel_width
                             : block.columns.size() / panel_width * right.stride - steps.begin * panel_width;
      Lookahead lookahead = lookahead_for(products, block, depth, part);
      const Depth sliced = sliced_for_cache(steps.size(), products);
      lookahead.spread_over(block.rows.size() / tile_rows * (block.columns.size() / tile_columns) *
                            sliced.slices());
      const BlockProduct product{left,
                                 right,
                                 sliced,
                                 block.with(lookahead),
                                 part > parts.begin,
                                 sources.buffers_right ? right.data : right.data + onward};
      const Nonzeros nonzeros =
          may_skip ? find_nonzeros(left, block.rows.size(), steps.size(), products.most_density,
                                   buffer + left_floats + right_floats)
                   : Nonzeros{};
      if (nonzeros.bits != nullptr) {
        multiply_sparse_block(product, nonzeros);
      } else if (products.arithmetic != nullptr) {
        products.arithmetic->multiply_block(product);
      } else {
        multiply_strips(multiply_strip<Operands::packed>, product);
      }
    }
  };
  const i64 buffer_floats = left_floats + right_floats + nonzero_floats;
  if (shares > 1) return multiply_in_shares(call, products, shares, blocking, buffer_floats, result, compute);
  return compute_blocks(
      call, products, grid, buffer_floats, result,
      [&](const CacheBlock& block, f32* buffer) { compute(block, {0, depth.parts}, buffer); });
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
