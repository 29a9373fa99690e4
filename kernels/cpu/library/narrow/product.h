// Products with weights of fewer than 32 bits.
#pragma once

#include "kernels/cpu/library/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

struct NarrowLeft {
  Source source;
  bool is_buffered;
  Words words;
};

// The depth of `products` counts the left's words.
bool multiply_narrow(rt::Call* call, Products products, const NarrowLeft& left, const NarrowWeights& weights,
                     const Result& result);

// Of two computed matrices. `right` packs panels of pairs into its buffer.
bool multiply_pairs(rt::Call* call, Products products, const NarrowLeft& left, const Source& right,
                    const Result& result);

// The fastest that the processor has for so many rows. For pairs there may be none.
const Arithmetic* arithmetic_for(const rt::Call* call, Words words, i64 rows);

// So few rows of pairs are multiplied as floats, which spares packing the weights as pairs.
constexpr int most_widened_rows = 4;
// Streaming decodes the weights once for each band of rows.
constexpr int streamed_band = lanes / 2, most_streamed_rows = lanes == 16 ? 32 : 4;

struct Codec {
  // Writes `steps` of one panel as floats. They start at a whole run.
  void (*unpack)(const NarrowWeights& weights, i64 depth, i64 panel, Range steps, f32* to);
  // Likewise, rounded to pairs. Only where pairs have an arithmetic.
  void (*unpack_pairs)(const NarrowWeights& weights, i64 depth, i64 panel, Range steps, f32* to);
  // Multiplies the block's few rows, which are padded with zeros to whole runs, with the panels from `panel`
  // on.
  void (*stream)(const NarrowWeights& weights, i64 depth, i64 panel, Operand left, const CacheBlock& block);
};

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
