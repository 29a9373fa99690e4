// Attention for a few queries and a short context, where latency is all that counts.
//
// A block takes one query, and needs neither shared tiles nor tensor cores. A group of threads shares each
// key's features, and the groups take turns at the keys. Each runs an online softmax, and they merge at the
// end.
#pragma once

#include "kernels/cuda/attention/scores.h"

namespace ingot::cuda::attention {

template <class T, Form form, class Formulas>
class SingleQueryAttention {
 public:
  INGOT_INLINE static void run(const Problem& problem) { SingleQueryAttention(problem).attend(); }

 private:
  static constexpr int lanes = 16 / sizeof(T);
  static constexpr int group = single_group_threads(form);
  static constexpr int groups = single_threads / group;

  INGOT_INLINE explicit SingleQueryAttention(const Problem& problem)
      : problem_(problem), formulas_{{problem}} {
    const u32 matrix = blockIdx.x / static_cast<u32>(problem.queries);
    query_ = blockIdx.x % static_cast<u32>(problem.queries);
    batch_ = matrix / static_cast<u32>(problem.heads);
    head_ = matrix % static_cast<u32>(problem.heads);
    key_head_ = static_cast<u32>(head_) / static_cast<u32>(problem.heads_per_key);
  }

  INGOT_INLINE static int feature() { return threadIdx.x % group * lanes; }

  template <int width>
  INGOT_INLINE Pack<T, lanes> vector_of(const View& view, int head, int row, bool is_present,
                                        i64 offset = 0) const {
    return load<lanes, aligned>(row_of<T>(view, batch_, head, row) + offset + feature(),
                                Whole{is_present && feature() < width});
  }

  INGOT_INLINE void attend() {
    const int keys = keys_in_reach<form>(problem_, query_);
    begin_kernel();
    if constexpr (form.has_offsets)
      key_offset_ = problem_.key_offsets[batch_], value_offset_ = problem_.value_offsets[batch_];
    const auto query = vector_of<form.features>(problem_.query, head_, query_, true);
    for (int first = 0; first < keys; first += single_keys_at_once * groups)
      add_keys(query, first + threadIdx.x / group, keys);
    finish();
  }

  INGOT_INLINE void add_keys(const Pack<T, lanes>& query, int first, int keys) {
    Pack<T, lanes> key_rows[single_keys_at_once], value_rows[single_keys_at_once];
    f32 scores[single_keys_at_once];
    bool is_shown[single_keys_at_once];
#pragma unroll
    for (int i = 0; i < single_keys_at_once; ++i) {
      const int key = first + i * groups;
      key_rows[i] = vector_of<form.features>(problem_.key, key_head_, key, key < keys, key_offset_);
      value_rows[i] =
          vector_of<form.value_features>(problem_.value, key_head_, key, key < keys, value_offset_);
      scores[i] = read(row_of<T>(problem_.bias, batch_, head_, query_) + key, form.has_bias && key < keys);
      is_shown[i] = formulas_.shows(batch_, head_, query_, key);
    }
    const f32 old_peak = peak_;
#pragma unroll
    for (int i = 0; i < single_keys_at_once; ++i) {
      const int key = first + i * groups;
      f32 score = dot(query, key_rows[i]);
      if constexpr (!form.defers_scale())
        score = formulas_.score(score * problem_.scale, batch_, head_, query_, key) + scores[i];
      if (!is_shown[i]) score = hidden_score<form>(problem_);
      scores[i] = key < keys ? score : minus_infinity();
      peak_ = fmaxf(peak_, scores[i]);
    }
    rescale(weight(old_peak, peak_));
#pragma unroll
    for (int i = 0; i < single_keys_at_once; ++i) {
      const f32 share = weight(scores[i], peak_);
      total_[0] += share;
#pragma unroll
      for (int lane = 0; lane < lanes; ++lane) sums_[lane] = fmaf(share, value_rows[i][lane], sums_[lane]);
    }
  }

  INGOT_INLINE static f32 dot(const Pack<T, lanes>& left, const Pack<T, lanes>& right) {
    f32 sum = 0;
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) sum = fmaf(left[lane], right[lane], sum);
#pragma unroll
    for (int distance = 1; distance < group; distance *= 2) sum += exchange(sum, distance);
    return sum;
  }

  INGOT_INLINE f32 weight(f32 score, f32 peak) const {
    return weight_of(score, reference_of(peak), exponent_factor<form>(problem_));
  }

  INGOT_INLINE void scale_sums(f32 factor) {
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) sums_[lane] *= factor;
  }
  INGOT_INLINE void rescale(f32 factor) {
    total_[0] *= factor;
    scale_sums(factor);
  }

  INGOT_INLINE void finish() {
    Team<true> team(groups, single_threads);
    f32 overall[] = {peak_};
    team.reduce<Max>(overall, 0.0f);
    rescale(weight(peak_, overall[0]));
    team.reduce<Sum>(total_, 0.0f);
    team.reduce<Sum>(sums_, 0.0f);
    scale_sums(normaliser(problem_, total_[0]));
    store<aligned>(row_of<T>(problem_.result, batch_, head_, query_) + feature(), sums_,
                   Whole{threadIdx.x < group && feature() < form.value_features});
  }

  const Problem& problem_;
  Formulas formulas_;
  int batch_, head_, key_head_, query_;
  i64 key_offset_ = 0, value_offset_ = 0;
  f32 peak_ = minus_infinity();
  f32 total_[1] = {};
  f32 sums_[lanes] = {};
};

}  // namespace ingot::cuda::attention
