// Fused attention with a running softmax: on tensor cores for many queries, and plainly for a few.
#pragma once

#include "kernels/cuda/math.h"
#include "kernels/cuda/team.h"

namespace ingot::cuda {

struct NoMask {};

// What a kernel knows when it is compiled. `Mask` is NoMask, bool or the type of a bias.
template <class T, class Mask, int features, int value_features, bool is_causal>
class Attender {
 public:
  // A block takes 64 queries of one head, and each of its 4 warps 16 of them.
  INGOT_INLINE static void tiled(const Attention& problem);
  // A block takes one query.
  INGOT_INLINE static void single(const Attention& problem);

 private:
  static constexpr int tile = attention_tile;
  static constexpr int lanes = 16 / sizeof(T);
  static constexpr bool has_bias = !is_same<Mask, NoMask> && !is_same<Mask, bool>;
  // Scores are kept times this, which saves a multiplication. The lowest finite bias would overflow.
  static constexpr f32 unit = has_bias ? 1 : log2_e;

  INGOT_INLINE static f32 minus_infinity() { return __uint_as_float(0xff800000U); }
  INGOT_INLINE static f32 weight(f32 score, f32 peak) {
    return flushing_exp2((score - peak) * (log2_e / unit));
  }
  // Until a query has seen a key its peak is minus infinity, which must not be subtracted from itself.
  INGOT_INLINE static f32 reference(f32 peak) { return peak == minus_infinity() ? 0 : peak; }

  struct Head {
    INGOT_INLINE Head(const Attention& problem, u32 index) {
      const u32 batch = index / static_cast<u32>(problem.heads);
      const u32 head = index % static_cast<u32>(problem.heads);
      const u32 shared = head / static_cast<u32>(problem.heads_per_key);
      const auto offset = [batch](const View& view, u32 which) {
        return batch * view.strides[0] + which * view.strides[1];
      };
      query = static_cast<const T*>(problem.query.data) + offset(problem.query, head);
      key = static_cast<const T*>(problem.key.data) + offset(problem.key, shared);
      value = static_cast<const T*>(problem.value.data) + offset(problem.value, shared);
      result = static_cast<T*>(problem.result.data) + offset(problem.result, head);
      mask = static_cast<const Mask*>(problem.mask.data) + offset(problem.mask, head);
    }
    const T *query, *key, *value;
    T* result;
    const Mask* mask;
  };

  // What is added to a scaled score: minus infinity hides the key. `row` is the query's row of the mask.
  INGOT_INLINE static f32 bias(const Attention& problem, const Mask* row, int query, int key) {
    const bool is_visible = key < static_cast<int>(problem.keys) && (!is_causal || key <= query);
    if constexpr (is_same<Mask, NoMask>) {
      return is_visible ? 0 : minus_infinity();
    } else if constexpr (is_same<Mask, bool>) {
      return read(row + key, is_visible) ? 0 : minus_infinity();
    } else {
      return is_visible ? static_cast<f32>(read(row + key)) : minus_infinity();
    }
  }

  // A tile of rows in shared memory. The padding spreads the rows of a matrix over the banks.
  template <int width>
  struct Rows {
    static constexpr int steps = (width + 15) / 16;
    T rows[tile][16 * steps + 8];

    // With `is_keys`, rows are placed so that the 16 scores that a lane gets belong to consecutive keys.
    template <bool is_keys>
    INGOT_INLINE void start_load(const T* from, i64 stride, int first, int count) {
#pragma unroll
      for (int turn = 0; turn < steps; ++turn) {
        const u32 piece = turn * attention_tiled_threads + threadIdx.x;
        const u32 row = piece / (2 * steps);
        const u32 column = piece % (2 * steps) * 8;
        const int source = first + (is_keys ? row % 8 / 2 * 16 + row / 8 * 2 + row % 2 : row);
        start_copy(&rows[row][column], from + source * stride + column, source < count && column < width);
      }
    }
  };

  // What one query may see of 16 consecutive keys.
  struct Veil {
    Part span;
    Pack<typename Choice<is_same<Mask, NoMask>, bool, Mask>::Type, 16> mask;

    INGOT_INLINE Veil(const Attention& problem, const Head& head, int query, int key) {
      const int end = is_causal ? min<int>(problem.keys, query + 1) : problem.keys;
      span = part_within<16>(key, end).where(key < end && query < static_cast<int>(problem.queries));
      if constexpr (!is_same<Mask, NoMask>)
        mask = load<16, unaligned>(head.mask + query * problem.mask.strides[2] + key, span);
    }

    // Only the last tile has keys past the end.
    INGOT_INLINE void apply(f32 (&scores)[tile / 8][4], int half, f32 scale, bool is_last) const {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        f32& score = scores[i / 2][2 * half + i % 2];
        if constexpr (has_bias) {
          score = fma(score, scale, static_cast<f32>(mask[i]));
        } else {
          score = is_same<Mask, NoMask> || mask[i] ? score * scale : minus_infinity();
        }
      }
      if (!is_last) return;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (!span.has(i)) scores[i / 2][2 * half + i % 2] = minus_infinity();
      }
    }
  };

  // One warp's 16 queries. A lane holds parts of two: "halves" 0 and 1, which are 8 rows apart.
  struct Warp {
    u32 query[Rows<features>::steps][4];
    f32 sums[2 * Rows<value_features>::steps][4] = {};
    f32 peaks[2] = {minus_infinity(), minus_infinity()};
    f32 totals[2] = {};
    int lane = threadIdx.x % warp_size;

    INGOT_INLINE void score(const Rows<features>& keys, f32 (&scores)[tile / 8][4]) const {
#pragma unroll
      for (int step = 0; step < Rows<features>::steps; ++step) {
#pragma unroll
        for (int pair = 0; pair < tile / 16; ++pair) {
          u32 key[4];
          load_matrices(key, &keys.rows[16 * pair + lane / 16 * 8 + lane % 8][16 * step + lane / 8 % 2 * 8]);
          multiply_add<T>(scores[2 * pair], query[step], key);
          multiply_add<T>(scores[2 * pair + 1], query[step], key + 2);
        }
      }
    }

    // Turns one half's scores into weights, and rescales what it has summed so far.
    INGOT_INLINE void weigh(f32 (&scores)[tile / 8][4], int half) {
      f32 peak = peaks[half];
#pragma unroll
      for (auto& group : scores) peak = fmaxf(peak, fmaxf(group[2 * half], group[2 * half + 1]));
      peak = fmaxf(peak, exchange(peak, 1));
      peak = fmaxf(peak, exchange(peak, 2));
      const f32 shrink = weight(peaks[half], reference(peak));
      peaks[half] = peak;
      totals[half] *= shrink;
#pragma unroll
      for (int i = 2 * half; i < 2 * half + 2; ++i) {
#pragma unroll
        for (auto& group : sums) group[i] *= shrink;
#pragma unroll
        for (auto& group : scores) totals[half] += group[i] = weight(group[i], reference(peak));
      }
    }

    INGOT_INLINE void accumulate(const Rows<value_features>& values, const f32 (&weights)[tile / 8][4]) {
#pragma unroll
      for (int step = 0; step < tile / 16; ++step) {
        u32 packed[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          packed[i] =
              pack_halves<T>(weights[2 * step + i / 2][i % 2 * 2], weights[2 * step + i / 2][i % 2 * 2 + 1]);
#pragma unroll
        for (int pair = 0; pair < Rows<value_features>::steps; ++pair) {
          u32 value[4];
          load_matrices<true>(value, &values.rows[16 * step + lane % 16][16 * pair + lane / 16 * 8]);
          multiply_add<T>(sums[2 * pair], packed, value);
          multiply_add<T>(sums[2 * pair + 1], packed, value + 2);
        }
      }
    }

    INGOT_INLINE void finish(T* row, bool is_present, int half) const {
      f32 total = totals[half] + exchange(totals[half], 1);
      total += exchange(total, 2);
      const f32 factor = total == 0 ? 0 : quick_reciprocal(total);
#pragma unroll
      for (int group = 0; group < value_features / 8; ++group) {
        const f32 pair[] = {sums[group][2 * half] * factor, sums[group][2 * half + 1] * factor};
        store<aligned>(row + 8 * group + lane % 4 * 2, pair, Whole{is_present});
      }
    }
  };

  struct Tiles {
    Rows<features> query, keys[2];
    Rows<value_features> values[2];
  };
};

template <class T, class Mask, int features, int value_features, bool is_causal>
INGOT_INLINE void Attender<T, Mask, features, value_features, is_causal>::tiled(const Attention& problem) {
  static_assert(sizeof(Tiles) == attention_shared_bytes(features, value_features));
  Tiles& tiles = *shared_memory<Tiles>();
  const int queries = problem.queries;
  const u32 query_tiles = (queries + tile - 1) / tile;
  const Head head(problem, blockIdx.x / query_tiles);
  const int first_query = (query_tiles - 1 - blockIdx.x % query_tiles) * tile;  // Causal: the longest first.
  const int keys = is_causal ? min<int>(problem.keys, first_query + tile) : problem.keys;
  const auto start_loads = [&](int first) {
    if (first < keys) {
      tiles.keys[first / tile % 2].template start_load<true>(head.key, problem.key.strides[2], first, keys);
      tiles.values[first / tile % 2].template start_load<true>(head.value, problem.value.strides[2], first,
                                                               keys);
    }
    end_copy_group();
  };
  begin_kernel();
  if (keys > 0)
    tiles.query.template start_load<false>(head.query, problem.query.strides[2], first_query, queries);
  start_loads(0);

  Warp warp;
  const int warp_row = threadIdx.x / warp_size * 16;
  const int my_query = first_query + warp_row + warp.lane / 4;
  const f32 scale = problem.scale * unit;
  for (int first = 0; first < keys; first += tile) {
    start_loads(first + tile);
    const int my_key = first + warp.lane % 4 * 16;
    const Veil veils[] = {Veil(problem, head, my_query, my_key), Veil(problem, head, my_query + 8, my_key)};
    await_copies<1>();
    __syncthreads();
#pragma unroll
    for (int step = 0; first == 0 && step < Rows<features>::steps; ++step) {
      load_matrices(warp.query[step],
                    &tiles.query.rows[warp_row + warp.lane % 16][16 * step + warp.lane / 16 * 8]);
    }
    f32 scores[tile / 8][4] = {};
    warp.score(tiles.keys[first / tile % 2], scores);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      veils[half].apply(scores, half, scale, /*is_last=*/first + tile >= keys);
      warp.weigh(scores, half);
    }
    warp.accumulate(tiles.values[first / tile % 2], scores);
    __syncthreads();
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = my_query + 8 * half;
    warp.finish(head.result + query * problem.result.strides[2], query < queries, half);
  }
}

// A group of threads shares each key's features, and the groups take turns at the keys.
template <class T, class Mask, int features, int value_features, bool is_causal>
INGOT_INLINE void Attender<T, Mask, features, value_features, is_causal>::single(const Attention& problem) {
  constexpr int widest = (features > value_features ? features : value_features) / lanes;
  constexpr int group = widest <= 4 ? 4 : (widest <= 8 ? 8 : (widest <= 16 ? 16 : 32));
  constexpr int groups = across_threads / group;
  constexpr int batch = 8;  // Keys that a group loads before it uses the first.
  const Head head(problem, blockIdx.x / static_cast<u32>(problem.queries));
  const int position = blockIdx.x % static_cast<u32>(problem.queries);
  const int keys = is_causal ? min<int>(problem.keys, position + 1) : problem.keys;
  const int feature = threadIdx.x % group * lanes;
  begin_kernel();
  const auto query = load<lanes, aligned>(head.query + position * problem.query.strides[2] + feature,
                                          Whole{feature < features});

  f32 peak = minus_infinity();
  f32 total[1] = {};
  f32 sums[lanes] = {};
  for (int first = 0; first < keys; first += batch * groups) {
    Pack<T, lanes> key_rows[batch], value_rows[batch];
    f32 scores[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int key = first + i * groups + threadIdx.x / group;
      key_rows[i] = load<lanes, aligned>(head.key + key * problem.key.strides[2] + feature,
                                         Whole{key < keys && feature < features});
      value_rows[i] = load<lanes, aligned>(head.value + key * problem.value.strides[2] + feature,
                                           Whole{key < keys && feature < value_features});
      scores[i] = bias(problem, head.mask + position * problem.mask.strides[2], position, key);
    }
    const f32 old_peak = peak;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      f32 dot = 0;
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) dot = fma(query[lane], key_rows[i][lane], dot);
#pragma unroll
      for (int distance = 1; distance < group; distance *= 2) dot += exchange(dot, distance);
      scores[i] = fma(dot, static_cast<f32>(problem.scale) * unit, scores[i]);
      peak = fmaxf(peak, scores[i]);
    }
    const f32 shrink = weight(old_peak, reference(peak));
    total[0] *= shrink;
#pragma unroll
    for (f32& sum : sums) sum *= shrink;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const f32 share = weight(scores[i], reference(peak));
      total[0] += share;
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) sums[lane] = fma(share, value_rows[i][lane], sums[lane]);
    }
  }

  Team<true> team(groups, across_threads);
  f32 overall[] = {peak};
  team.reduce<Max>(overall, 0.0f);
  const f32 shrink = weight(peak, reference(overall[0]));
  total[0] *= shrink;
  team.reduce<Sum>(total, 0.0f);
#pragma unroll
  for (f32& sum : sums) sum *= total[0] == 0 ? 0 : shrink / total[0];
  team.reduce<Sum>(sums, 0.0f);
  store<aligned>(head.result + position * problem.result.strides[2] + feature, sums,
                 Whole{threadIdx.x < group && feature < value_features});
}

}  // namespace ingot::cuda
