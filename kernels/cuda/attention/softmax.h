// The online softmax that the attention kernels share.
//
// A query meets its keys one tile at a time. It keeps the peak of its scores so far, the total of
// exp(score - peak), and the sums of the values under those weights. When the peak rises, the total and the
// sums shrink to match, and at the end the sums are divided by the total.
//
// A warp has 16 queries, in the layout of the matrix instructions: a lane holds parts of two rows that are 8
// apart, "halves" 0 and 1, and the four lanes of a quad share those rows.
#pragma once

#include "kernels/cuda/attention/problem.h"
#include "kernels/cuda/math.h"
#include "kernels/cuda/team.h"

namespace ingot::cuda::attention {

INGOT_INLINE f32 minus_infinity() { return __uint_as_float(0xff800000U); }

// Until a query has seen a key its peak is minus infinity, which must not be subtracted from itself.
INGOT_INLINE f32 reference_of(f32 peak) { return peak == minus_infinity() ? 0 : peak; }

// A score times this is the power of two that weighs it.
template <Form form>
INGOT_INLINE f32 exponent_factor(const Problem& problem) {
  return form.defers_scale() ? problem.scale * log2_e : log2_e;
}

INGOT_INLINE f32 weight_of(f32 score, f32 peak, f32 factor) { return flushing_exp2((score - peak) * factor); }

template <Form form>
INGOT_INLINE int keys_in_reach(const Problem& problem, int query) {
  return form.is_causal ? min<int>(problem.keys, query + 1) : problem.keys;
}

template <Form form>
INGOT_INLINE int part_width_at(int first_value) {
  return value_parts(form) == 1 ? form.value_features
                                : min(value_part_width(form), form.value_features - first_value);
}

template <class T>
INGOT_INLINE T* row_of(const View& view, int batch, int head, int row) {
  return static_cast<T*>(view.data) + batch * view.batch_stride + head * view.head_stride +
         row * view.row_stride;
}

template <int groups>
INGOT_INLINE void clear(f32 (&sums)[groups][4]) {
#pragma unroll
  for (int i = 0; i < 4 * groups; ++i) sums[i / 4][i % 4] = 0;
}

INGOT_INLINE f32 quad_sum(f32 value) {
  value += exchange(value, 1);
  return value + exchange(value, 2);
}

INGOT_INLINE f32 normaliser(const Problem& problem, f32 total) {
  return total == 0 ? problem.without_keys : quick_reciprocal(total);
}

// What the sums must be multiplied by before a tile's values are added.
struct Shrinkage {
  f32 factors[2];
  bool is_needed;  // By any row of the warp.

  template <int groups>
  INGOT_INLINE void apply(f32 (&sums)[groups][4]) const {
    if (!is_needed) return;
#pragma unroll
    for (int i = 0; i < 4 * groups; ++i) sums[i / 4][i % 4] *= factors[i % 4 / 2];
  }
};

struct OnlineSoftmax {
  f32 peaks[2] = {minus_infinity(), minus_infinity()};
  f32 totals[2] = {};  // This lane's share.

  // Turns a tile's scores into weights.
  template <int groups>
  INGOT_INLINE Shrinkage weigh(f32 (&scores)[groups][4], f32 factor) {
    const Shrinkage shrinkage = raise_peaks(scores, factor);
    const f32 references[] = {reference_of(peaks[0]), reference_of(peaks[1])};
    f32 shifts[] = {references[0] * factor, references[1] * factor};
    // The fused multiply-add keeps a shift's rounding error, which matters only if the shift is huge.
    if (__any_sync(~0U, fmaxf(fabsf(shifts[0]), fabsf(shifts[1])) > 0x1p8f)) {
#pragma unroll
      for (int i = 0; i < 4 * groups; ++i) scores[i / 4][i % 4] -= references[i % 4 / 2];
      shifts[0] = shifts[1] = 0;
    }
    f32 added[4];
#pragma unroll
    for (int i = 0; i < 4 * groups; ++i) {
      f32& score = scores[i / 4][i % 4];
      score = flushing_exp2(fmaf(score, factor, -shifts[i % 4 / 2]));
      added[i % 4] = i < 4 ? score : added[i % 4] + score;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half)
      totals[half] = fmaf(totals[half], shrinkage.factors[half], added[2 * half] + added[2 * half + 1]);
    return shrinkage;
  }

 private:
  // A peak may lag behind the highest score by a little, so that the sums rarely have to shrink.
  template <int groups>
  INGOT_INLINE Shrinkage raise_peaks(const f32 (&scores)[groups][4], f32 factor) {
    constexpr f32 most_lag = 4;
    f32 tops[4];
#pragma unroll
    for (int i = 0; i < 4 * groups; ++i)
      tops[i % 4] = i < 4 ? scores[0][i] : fmaxf(tops[i % 4], scores[i / 4][i % 4]);
    Shrinkage shrinkage;
    bool has_risen = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      f32 top = fmaxf(tops[2 * half], tops[2 * half + 1]);
      top = fmaxf(top, exchange(top, 1));
      top = fmaxf(top, exchange(top, 2));
      const bool rises = (top - peaks[half]) * factor > most_lag;
      shrinkage.factors[half] = rises ? weight_of(peaks[half], top, factor) : 1;
      peaks[half] = rises ? top : peaks[half];
      has_risen |= rises;
    }
    shrinkage.is_needed = __any_sync(~0U, has_risen);
    return shrinkage;
  }
};

// Rounds weights to the left operands of the product with the values, one for each 16 keys.
template <class Half, int groups>
INGOT_INLINE void pack_weights(u32 (&packed)[groups / 2][4], const f32 (&weights)[groups][4]) {
#pragma unroll
  for (int i = 0; i < 2 * groups; ++i)
    packed[i / 4][i % 4] = pack_halves<Half>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
}

// Word i of a quad's lane j becomes word j of its lane i.
INGOT_INLINE void transpose_in_quad(u32 (&words)[4]) {
#pragma unroll
  for (int distance = 1; distance <= 2; distance *= 2) {
    const bool is_upper = (threadIdx.x & distance) != 0;
#pragma unroll
    for (int low = 0; low < 4; ++low) {
      if ((low & distance) != 0) continue;
      const u32 received = exchange(is_upper ? words[low] : words[low + distance], distance);
      words[low] = is_upper ? received : words[low];
      words[low + distance] = is_upper ? words[low + distance] : received;
    }
  }
}

// Writes the first `width` sums of one half's row, times `factor`. The whole warp must come here.
template <class T, int groups>
INGOT_INLINE void store_row(T* row, bool is_present, int width, const f32 (&sums)[groups][4], int half,
                            f32 factor) {
  const int member = threadIdx.x & 3;
  if constexpr (is_half<T>) {
    row = pinned(row + 8 * member);
#pragma unroll
    for (int first = 0; first < groups; first += 4) {
      u32 words[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const f32(&group)[4] = sums[min(first + i, groups - 1)];
        words[i] = pack_halves<T>(group[2 * half] * factor, group[2 * half + 1] * factor);
      }
      transpose_in_quad(words);
      if (is_present && 8 * (first + member) < width) store_vector<16>(row + 8 * first, words);
    }
  } else {
#pragma unroll
    for (int group = 0; group < groups; ++group) {
      const f32 pair[] = {sums[group][2 * half] * factor, sums[group][2 * half + 1] * factor};
      const int column = 8 * group + 2 * member;
      store<aligned>(row + column, pair, Whole{is_present && column < width});
    }
  }
}

}  // namespace ingot::cuda::attention
