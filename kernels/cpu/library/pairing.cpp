// Decides whether weights are fit for paired products, and computes what those need to know of them.
//
// A paired product's error in an element is relative to the sizes of its row and of the weights as a whole,
// where a plain product's is relative to that element's own terms. The two agree if the weights are even: no
// row or column is much smaller than the rest, and few weights are nearly zero. That rules out masks,
// selections, and weights that make up for features of very different sizes.
#include "kernels/cpu/library/blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr f32 most_spread = 8;            // Of a row's or a column's root mean square around the whole's.
constexpr f32 nearly_zero = 1.0F / 1024;  // Of the whole's.
constexpr f64 most_nearly_zero = 0.02;    // As a share of the weights.
constexpr f32 most_magnitude = 0x1p20F;   // Keeps the scaled products far from overflow and underflow.

// Adds up one vector of columns: `rows` takes each row's squares. Returns the columns' sums of squares.
Floats sum_columns(const f32* weights, i64 depth, f32* rows, f32* pair_sums, i64 slice_stride) {
  Floats squares = 0;
  for (i64 first = 0; first < depth; first += pairing_depth, pair_sums += slice_stride) {
    const Range slice = clipped(first, pairing_depth, depth);
    Floats pairs = 0;
#pragma nounroll
    for (i64 k = slice.begin; k < slice.end; ++k) {
      const Floats weight = load(weights + k * panel_width, Full{});
      squares += weight * weight;
      store(rows + k * lanes, fma(weight, weight, load(rows + k * lanes, Full{})), Full{});
      if (k % pairing_period == 0 && k + pairing_period <= slice.end) {
        pairs = fma(weight, load(weights + (k + 1) * panel_width, Full{}), pairs);
      }
    }
    store(pair_sums, pairs, Full{});
  }
  return squares;
}

i64 count_below(const f32* values, i64 count, f32 limit) {
  i64 found = 0;
  for (i64 i = 0; i < count; i += lanes) {
    found += __builtin_popcount(lane_bits(lt(abs(load(values + i, Full{})), Floats(limit))));
  }
  return found;
}

}  // namespace

bool measure_pairing(rt::Call* call, const f32* packed, i64 depth, i64 columns, f32* pairing) {
  const i64 width = round_up(columns, panel_width);
  f32* rows =
      reinterpret_cast<f32*>(rt::scratch(call, (depth * lanes + width) * static_cast<i64>(sizeof(f32))));
  if (rows == nullptr) return false;
  f32* column_squares = rows + depth * lanes;
  fill_floats(0, depth * lanes, rows);
  for (i64 j = 0; j < width; j += lanes) {
    const f32* weights = packed + j / panel_width * panel_width * depth + j % panel_width;
    store(column_squares + j, sum_columns(weights, depth, rows, pairing + pairing_header + j, width), Full{});
  }
  const auto count = static_cast<f64>(depth * columns);
  f64 mean_square = 0;
  for (i64 j = 0; j < columns; ++j) mean_square += column_squares[j] / count;
  const auto is_usual = [&](f32 squares, i64 terms) {
    const f64 ratio = squares / (mean_square * static_cast<f64>(terms));
    return ratio * most_spread * most_spread >= 1 && ratio <= most_spread * most_spread;
  };
  const f32 magnitude = __builtin_sqrtf(static_cast<f32>(mean_square));
  bool is_fit = magnitude * most_magnitude >= 1 && magnitude <= most_magnitude;
  for (i64 j = 0; j < columns && is_fit; ++j) is_fit = is_usual(column_squares[j], depth);
  for (i64 k = 0; k < depth && is_fit; ++k)
    is_fit = is_usual(fold<Sum>(load(rows + k * lanes, Full{})), columns);
  if (is_fit) {
    const i64 small = count_below(packed, depth * width, magnitude * nearly_zero) - depth * (width - columns);
    is_fit = static_cast<f64>(small) <= most_nearly_zero * count;
  }
  fill_floats(is_fit ? magnitude : 0, pairing_header, pairing);
  return true;
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
