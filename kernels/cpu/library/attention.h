// What the attention kernels for many queries and for one query share.
#pragma once

#include "kernels/cpu/library/lookahead.h"
#include "kernels/cpu/scattered.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

constexpr f32 minus_infinity = -__builtin_inff();

// The keys or the values of one head, as they are stored.
class StoredRows {
 public:
  StoredRows(const View<const f32>& view, DType type, const i64* offsets, i64 batch, i64 head);

  // A matrix in which `rows` are valid. They are in `room` if they had to be widened, or are wanted dense.
  [[nodiscard]] Strided floats(Range rows, f32* room, bool is_dense = false) const;
  void look_ahead(Lookahead& lookahead, Range rows) const;

  [[nodiscard]] const char* address(i64 row) const { return data_ + row * stride_ * element_bytes_; }
  [[nodiscard]] i64 features() const { return features_; }
  [[nodiscard]] i64 row_bytes() const { return features_ * element_bytes_; }

 private:
  i64 element_bytes_;
  const char* data_;
  i64 stride_, features_;
  DType type_;
};

// One query head of a problem, and the keys and values that it uses.
struct Head {
  Head(const Attention& problem, i64 index);

  // One that comes `count` after it, and has the same keys.
  [[nodiscard]] Head later(const Attention& problem, i64 count) const;

  i64 batch, number;
  Strided query;
  StoredRows key, value;
  Strided bias;  // [queries, keys], or null data.
  const u8* allowed;
  f32* result;
};

// For each key of a block, whether some and whether all of a group of queries may see it.
struct Visibility {
  static constexpr i64 most_keys = 128;

  Visibility(const Attention& problem, const Head& head, Range queries, Range block);

  Range keys;  // The block, less the keys at its ends that no query sees.
  i64 first_key;
  u8 some[most_keys], all[most_keys];  // From `first_key` on, by the mask alone. Unset without a mask.
  bool is_masked = false;              // Whether the formulas may hide any of `keys`.

 private:
  void apply_coverage(const ScoreFormulas& formulas, const Head& head, Range queries);
  void apply_mask(const Attention& problem, const Head& head, Range queries);
};

// What to subtract from scores whose largest is `peak`, so that -inf gives the weight 0 and not NaN.
INGOT_INLINE Floats softmax_shift(Floats peak) { return peak == minus_infinity ? Floats(0) : peak; }

// Scores further than this below the largest have the weight 0.
constexpr f32 vanishing_score = -89;

// exp(x) for x <= 0, with an absolute error of 2e-7. That is all a softmax needs, at half the cost of exp.
INGOT_INLINE Floats softmax_weight(Floats x) {
  constexpr f32 log2_e = 1.44269504F;
  constexpr f32 rounder = 0x1.8p23F + 127;  // Adding it leaves a biased exponent in the low bits.
  constexpr f32 coefficients[] = {0.00132647274F, 0.00967151297F, 0.0555073375F,
                                  0.240222421F,   0.693146978F,   1};
  const Floats power = at_least(x * log2_e, Floats(-127));
  const Floats biased = power + rounder;
  const Floats fraction = power - (biased - rounder);
  Floats sum = coefficients[0];
#pragma unroll
  for (int i = 1; i < 6; ++i) sum = fma(sum, fraction, Floats(coefficients[i]));
  return sum * bit_cast<f32>(bit_cast<u32>(biased) << 23);
}

// The factor that turns weighted sums into means. A query that saw no key gives zeros.
INGOT_INLINE Floats softmax_normaliser(Floats total) { return total == 0 ? Floats(0) : 1 / total; }

// Replaces the zeros of the queries whose total is zero, as Attention::without_keys says. `room` is for a row
// of values.
void finish_queries_without_keys(const Attention& problem, const Head& head, Range queries, const f32* totals,
                                 f32* room);

// Attends one query at a time, reading the keys and values where they lie.
bool attend_singly(rt::Call* call, const Attention& problem);

// Attends with one query in each lane.
bool attend_in_tiles(rt::Call* call, const Attention& problem);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
