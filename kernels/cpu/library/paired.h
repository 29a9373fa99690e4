// Products that trade multiplications for additions, for processors whose adders idle beside their FMA units.
// Two steps in depth take one FMA and two additions, by Winograd's identity for inner products:
//   a0 b0 + a1 b1 = (a0 + b1) (a1 + b0) - a0 a1 - b0 b1.
// The sums of a0 a1 are made once for each row, and those of b0 b1 come with the weights. Rounding errors
// are of the usual size only while a and b are of one magnitude, so each row is scaled to the weights'. A
// row that cannot be, such as one with an infinity, is multiplied plainly. Rows never affect each other.
#pragma once

#include "kernels/cpu/library/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

constexpr int paired_rows = 4;  // The height of a tile.

// Whether pairing repays the preparation of the left operand.
bool suits_pairing(const rt::Call* call, const Products& products, const f32* pairing);

// One product with packed weights, computed block by block.
class PairedProduct {
 public:
  PairedProduct(Source left, const f32* packed, const f32* pairing, i64 depth, i64 columns)
      : left_(left), packed_(packed), pairing_(pairing), depth_(depth), columns_(columns) {}

  static i64 buffer_floats(i64 rows, i64 depth);

  // Scales and interleaves a part of the left operand. `depth` starts at a multiple of `pairing_depth`.
  void prepare(Range rows, Range depth, f32* buffer) const;

  // Multiplies what `prepare` left in `buffer`, and adds that to the block unless `depth` starts at 0.
  // `upcoming` is the first panel that the next call will need.
  void multiply(const Block& block, Range depth, f32* buffer, const f32* upcoming) const;

  [[nodiscard]] bool run(rt::Call* call, const Products& products, const Result& result) const;

 private:
  void add_plain_rows(const Block& block, Range depth, f32* buffer) const;

  Source left_;
  const f32* packed_;
  const f32* pairing_;
  i64 depth_, columns_;
};

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
