// A few rows are multiplied with the weights as these stream past, decoded in registers. For more, each block
// of weights is unpacked into the cache and then used by all its rows, unless the processor multiplies it as
// it is.
#include "kernels/cpu/library/narrow/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

// Rows of pairs as rows of floats in `buffer`, which may hold the pairs now: it is filled from the back.
Operand widen_pairs(Operand pairs, i64 rows, i64 count, f32* buffer) {
  const i64 stride = buffered_stride(count);
  for (i64 row = rows - 1; row >= 0; --row) {
    const auto* from = reinterpret_cast<const bf16*>(pairs.data + row * pairs.stride);
    f32* to = buffer + row * stride;
    const i64 whole = count / lanes * lanes;
    if (whole < count) store(to + whole, load(from + whole, Tail{count - whole}), Tail{count - whole});
    for (i64 i = whole - lanes; i >= 0; i -= lanes) {
      const Floats values = load(from + i, Full{});
      store(to + i, values, Full{});
    }
  }
  return {buffer, stride};
}

// Panels of pairs as panels of floats, in place.
void widen_panels(f32* panels, i64 words) {
  for (i64 i = words - panel_width; i >= 0; i -= panel_width) {
    for (i64 lane = 0; lane < panel_width; lane += lanes) {
      const Vec<u32> pairs = bit_cast<u32>(load_all(panels + i + lane));
      store_all(panels + 2 * i + lane, bit_cast<f32>(pairs << 16));
      store_all(panels + 2 * i + panel_width + lane, bit_cast<f32>(pairs & 0xffff0000U));
    }
  }
}

// The left operand as floats, for a processor that does not multiply pairs.
auto widened(const NarrowLeft& left) {
  return [&left](i64 index, Range rows, Range steps, f32* buffer) {
    return widen_pairs(left.source(index, rows, {steps.begin / 2, steps.end / 2}, buffer), rows.size(),
                       steps.size(), buffer);
  };
}

i64 first_panel(const Products& products, i64 index, Range columns) {
  return index * ceil_div(products.columns, panel_width) + columns.begin / panel_width;
}

bool stream(rt::Call* call, const Products& products, const Source& left, const NarrowWeights& weights,
            const Result& result) {
  constexpr i64 most_columns = 1024;
  const i64 depth = products.depth, stride = buffered_stride(depth);
  Grid grid{{products.rows, products.rows, 1},
            Split::at_most(most_columns, products.columns, panel_width),
            useful_threads(call, products.work())};
  grid.balance(products.count);
  const auto compute = [&](const CacheBlock& block, f32* buffer) {
    Operand rows = left(block.index, block.rows, {0, depth}, buffer);
    if (depth % run_steps != 0) {
      if (rows.data != buffer) copy_matrix({rows.data, rows.stride, 1}, products.rows, depth, buffer, stride);
      for (i64 row = 0; row < products.rows; ++row)
        fill_floats(0, run_steps - depth % run_steps, buffer + row * stride + depth);
      rows = {buffer, stride};
    }
    weights.codec->stream(weights, depth, first_panel(products, block.index, block.columns), rows, block);
  };
  return compute_blocks(call, products, grid, products.rows * stride, result, compute);
}

bool multiply_floats(rt::Call* call, const Products& products, const Source& left, bool buffers_left,
                     const NarrowWeights& weights, const Result& result) {
  if (products.rows <= most_streamed_rows) return stream(call, products, left, weights, result);
  const auto right = [&](i64 index, Range steps, Range columns, f32* buffer) {
    const i64 stride = steps.size() * panel_width;
    for (i64 panel = 0; panel * panel_width < columns.size(); ++panel)
      weights.codec->unpack(weights, products.depth, first_panel(products, index, columns) + panel, steps,
                            buffer + panel * stride);
    return Operand{buffer, stride};
  };
  return multiply(call, products, {left, right, buffers_left, true}, result);
}

bool multiply_words(rt::Call* call, const Products& products, const NarrowLeft& left,
                    const NarrowWeights& weights, const Result& result) {
  const auto in_place = [&](i64 index, Range words, Range columns, f32*) {
    const i64 stride =
        round_up(products.depth, run_steps / (left.words == Words::bf16_pairs ? 2 : 4)) * panel_width;
    const f32* panel =
        static_cast<const f32*>(weights.codes) + first_panel(products, index, columns) * stride;
    return Operand{panel + words.begin * panel_width, stride};
  };
  if (weights.codec == nullptr || weights.codec == &bf16_codec)
    return multiply(call, products, {left.source, in_place, left.is_buffered, false}, result);
  const auto unpacked = [&](i64 index, Range words, Range columns, f32* buffer) {
    const i64 stride = words.size() * panel_width;
    for (i64 panel = 0; panel * panel_width < columns.size(); ++panel)
      weights.codec->unpack_pairs(weights, 2 * products.depth, first_panel(products, index, columns) + panel,
                                  {2 * words.begin, 2 * words.end}, buffer + panel * stride);
    return Operand{buffer, stride};
  };
  return multiply(call, products, {left.source, unpacked, left.is_buffered, true}, result);
}

}  // namespace

bool multiply_narrow(rt::Call* call, Products products, const NarrowLeft& left, const NarrowWeights& weights,
                     const Result& result) {
  if (products.rows == 0) return true;
  if (left.words == Words::floats)
    return multiply_floats(call, products, left.source, left.is_buffered, weights, result);
  if (left.words == Words::byte_quads || products.rows > most_widened_rows)
    products.arithmetic = arithmetic_for(call, left.words, products.rows);
  if (products.arithmetic != nullptr) return multiply_words(call, products, left, weights, result);
  products.depth *= 2;
  products.whole_left = {};
  return multiply_floats(call, products, widened(left), true, weights, result);
}

bool multiply_pairs(rt::Call* call, Products products, const NarrowLeft& left, const Source& right,
                    const Result& result) {
  products.arithmetic = arithmetic_for(call, Words::bf16_pairs, products.rows);
  if (products.arithmetic != nullptr)
    return multiply(call, products, {left.source, right, left.is_buffered, true}, result);
  const auto floats = [&](i64 index, Range steps, Range columns, f32* buffer) {
    right(index, {steps.begin / 2, steps.end / 2}, columns, buffer);
    widen_panels(buffer, steps.size() / 2 * round_up(columns.size(), panel_width));
    return Operand{buffer, steps.size() * panel_width};
  };
  products.depth *= 2;
  products.whole_left = {};
  return multiply(call, products, {widened(left), floats, true, true}, result);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
