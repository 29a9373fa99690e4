// Fused attention with a running softmax: on tensor cores for many queries, and plainly for a few.
#pragma once

#include "kernels/cuda/math.h"
#include "kernels/cuda/team.h"
#include "kernels/cuda/warp_group.h"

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

  template <int width>
  struct Rows : OperandTile<T, tile, width> {
    static constexpr int steps = (width + 15) / 16;

    // With `is_keys`, rows are placed so that the 16 scores that a lane gets belong to consecutive keys.
    template <bool is_keys>
    INGOT_INLINE void start_load(const T* from, i64 stride, int first, int count) {
      const u32 row = threadIdx.x / 8;
      const u32 column = threadIdx.x % 8 * 8;
      constexpr int rows_at_once = attention_tiled_threads / 8;
      constexpr int advance = is_keys ? 4 : rows_at_once;
      const int source = first + (is_keys ? row % 8 / 2 * 16 + row / 8 * 2 + row % 2 : row);
      from = pinned(from + source * stride + column);
#pragma unroll
      for (int turn = 0; turn < tile / rows_at_once; ++turn, from += advance * stride) {
#pragma unroll
        for (int slab = 0; slab < width; slab += 64) {
          start_copy(this->at(row, column) + slab * tile + turn * rows_at_once * 64, from + slab,
                     source + turn * advance < count && slab + column < width);
        }
      }
    }
  };

  // What one query may see of 16 consecutive keys.
  struct Veil {
    Part span;
    Pack<typename Choice<is_same<Mask, NoMask>, bool, Mask>::Type, 16> mask = {};

    INGOT_INLINE Veil(const Attention& problem, const Head& head, int query, int key) {
      const int end = is_causal ? min<int>(problem.keys, query + 1) : problem.keys;
      span =
          Part{Part::between(0, min(max(end - key, 0), 16))}.where(query < static_cast<int>(problem.queries));
      if constexpr (!is_same<Mask, NoMask>)
        mask = load<16, unaligned>(head.mask + query * problem.mask.strides[2] + key, span);
    }

    INGOT_INLINE bool shows_any() const {
      return (mask.words[0] | mask.words[1] | mask.words[2] | mask.words[3]) != 0;
    }
    INGOT_INLINE bool shows_all() const {
      if constexpr (!is_same<Mask, bool>) return span.has_all(0, 16);
      return (mask.words[0] & mask.words[1] & mask.words[2] & mask.words[3]) == 0x01010101;
    }

    INGOT_INLINE void apply(f32 (&scores)[tile / 8][4], int half, f32 scale) const {
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        f32& score = scores[i / 2][2 * half + i % 2];
        if constexpr (has_bias) {
          score = fma(score, scale, static_cast<f32>(mask[i]));
        } else {
          score *= scale;
        }
      }
      if (__all_sync(~0U, shows_all())) return;
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        if (is_same<Mask, bool> ? !mask[i] : !span.has(i)) scores[i / 2][2 * half + i % 2] = minus_infinity();
      }
    }
  };

  // One warp's 16 queries. A lane holds parts of two: "halves" 0 and 1, which are 8 rows apart.
  struct Warp {
    static constexpr int value_steps =
        has_warp_groups ? (value_features + 63) / 64 * 4 : Rows<value_features>::steps;
    f32 sums[2 * value_steps][4] = {};
    f32 peaks[2] = {minus_infinity(), minus_infinity()};
    f32 totals[2] = {};
    int lane = threadIdx.x % warp_size;

    INGOT_INLINE static u32 first_row() { return threadIdx.x / warp_size * 16; }

    INGOT_INLINE void score(Rows<features>& queries, Rows<features>& keys, f32 (&scores)[tile / 8][4]) const {
      constexpr int depth = 16 * Rows<features>::steps;
      if constexpr (has_warp_groups) {
        settle(scores);
#pragma unroll
        for (int k = 0; k < depth; k += 64)
          start_group_products<T>(scores, queries.at(0, k), keys.at(0, k), min(depth - k, 64));
        await_group_products(scores);
      } else {
#pragma unroll
        for (int k = 0; k < depth; k += 16) {
          u32 query[4];
          load_matrices(query, queries.at(first_row() + lane % 16, k + lane / 16 * 8));
#pragma unroll
          for (int pair = 0; pair < tile / 16; ++pair) {
            u32 key[4];
            load_matrices(key, keys.at(lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * 8) + 16 * pair * 64);
            multiply_add<T>(scores[2 * pair], query, key);
            multiply_add<T>(scores[2 * pair + 1], query, key + 2);
          }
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

    INGOT_INLINE void accumulate(Rows<value_features>& values, const f32 (&weights)[tile / 8][4]) {
      u32 packed[tile / 16][4];
#pragma unroll
      for (int i = 0; i < tile / 4; ++i)
        packed[i / 4][i % 4] = pack_halves<T>(weights[i / 2][i % 2 * 2], weights[i / 2][i % 2 * 2 + 1]);
      if constexpr (has_warp_groups) {
        start_held_products<T>(sums, packed, values.at(0, 0));
        await_group_products(sums);
      } else {
#pragma unroll
        for (int step = 0; step < tile / 16; ++step) {
#pragma unroll
          for (int pair = 0; pair < value_steps; ++pair) {
            u32 value[4];
            load_matrices<true>(value, values.at(lane % 16, 16 * pair + lane / 16 * 8) + 16 * step * 64);
            multiply_add<T>(sums[2 * pair], packed[step], value);
            multiply_add<T>(sums[2 * pair + 1], packed[step], value + 2);
          }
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
    Rows<features> queries, keys[2];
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
    const u32 turn = static_cast<u32>(first) / tile % 2;
    if (first < keys) {
      tiles.keys[turn].template start_load<true>(head.key, problem.key.strides[2], first, keys);
      tiles.values[turn].template start_load<true>(head.value, problem.value.strides[2], first, keys);
    }
    end_copy_group();
  };
  Warp warp;
  const int my_query = first_query + warp.first_row() + warp.lane / 4;
  const auto veil_at = [&](int first, int half) {
    return Veil(problem, head, my_query + 8 * half, first + warp.lane % 4 * 16);
  };
  const f32 scale = problem.scale * unit;

  begin_kernel();
  if (keys > 0)
    tiles.queries.template start_load<false>(head.query, problem.query.strides[2], first_query, queries);
  start_loads(0);
  start_loads(tile);
  Veil next_veils[] = {veil_at(0, 0), veil_at(0, 1)};
#pragma unroll 1
  for (int first = 0; first < keys; first += tile) {
    const Veil veils[] = {next_veils[0], next_veils[1]};
    first == 0 ? await_copies<1>() : await_copies<0>();
    if constexpr (has_warp_groups) show_to_warp_groups();
    bool is_seen = true;
    if constexpr (is_same<Mask, bool>) {
      // The warp's own vote only tells the compiler that its lanes stay together.
      is_seen = __any_sync(~0U, __syncthreads_or(veils[0].shows_any() || veils[1].shows_any()));
    } else {
      __syncthreads();
    }
    if (first > 0) start_loads(first + tile);
    next_veils[0] = veil_at(first + tile, 0);
    next_veils[1] = veil_at(first + tile, 1);
    if (!is_seen) continue;
    const u32 turn = static_cast<u32>(first) / tile % 2;
    f32 scores[tile / 8][4] = {};
    warp.score(tiles.queries, tiles.keys[turn], scores);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      veils[half].apply(scores, half, scale);
      warp.weigh(scores, half);
    }
    warp.accumulate(tiles.values[turn], scores);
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
