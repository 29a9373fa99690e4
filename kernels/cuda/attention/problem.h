// What the compiler, the host and the GPU all know of an attention: its form, its tiles and its arguments.
#pragma once

#include "kernels/cuda/tensor_map.h"

namespace ingot::cuda::attention {

enum class Masking : u8 {
  none,
  hiding,   // A hidden key has no weight.
  filling,  // A hidden key gets Problem::hidden_score, which counts if its query sees no other.
};

// What is fixed when a kernel is compiled. Both widths are multiples of 16 bytes.
struct Form {
  int element_bytes;
  int features, value_features;
  int packed_heads;  // Query heads with the same keys, whose queries the tiled kernel takes as one matrix.
  Masking masking;
  bool masks_by_key;  // The mask is the same for all rows of a tile, as padding is.
  bool is_causal;
  bool has_bias;
  bool has_score_formula;
  bool has_positive_scale;
  bool has_offsets = false;

  // Whether products go to the softmax as they are, which folds the scale into the exponential's argument.
  [[nodiscard]] constexpr bool defers_scale() const {
    return has_positive_scale && !has_bias && !has_score_formula;
  }
};

// [batch, heads, positions, features], or [batch, heads, queries, keys] for the bias. The last axis is dense.
// Strides count elements, and any may be zero. All rows but the bias's are aligned to 16 bytes.
struct View {
  void* data;
  i64 batch_stride, head_stride, row_stride;
};

constexpr int most_captures = 56;

struct Problem {
  View query, key, value, result, bias;
  const i64 *key_offsets,
      *value_offsets;  // With Form::has_offsets, where the keys and values of each batch lie.
  i64 batch, heads, heads_per_key, queries, keys;
  f32 scale;
  f32 hidden_score;
  f32 without_keys;             // The result of a query whose scores are all minus infinity: zero or NaN.
  u32 unused = 0;               // Launches are compared as bytes, so there is no padding.
  u64 captures[most_captures];  // The addresses and scalars that the model's formulas read.
};

template <class T>
constexpr T ceil_div(T a, T b) {
  return (a + b - 1) / b;
}

// Shared memory holds a matrix as slabs, whose rows are this long.
constexpr int slab_row_bytes = 128;
constexpr int slabs_for(const Form& form, int width) {
  return ceil_div(width * form.element_bytes, slab_row_bytes);
}

// A block's sums must fit its registers, so wide values are taken in parts, each of which finds the scores.
constexpr int value_part_width(const Form& form) {
  const int parts = ceil_div(form.value_features * form.element_bytes, 512);
  return ceil_div(form.value_features, 16 * parts) * 16;
}
constexpr int value_parts(const Form& form) { return ceil_div(form.value_features, value_part_width(form)); }

struct Tiling {
  int rows, keys;  // Of a tile of scores.
  int stages;      // Tiles of keys and of values that shared memory holds.
  int query_stages = 1;

  [[nodiscard]] constexpr int operand_bytes(const Form& form) const {
    return slab_row_bytes * ((query_stages * rows + stages * keys) * slabs_for(form, form.features) +
                             stages * keys * slabs_for(form, value_part_width(form)));
  }
};

// Fewer keys than this are never split.
constexpr i64 fewest_split_keys = 320;
// The kernel for single queries is compiled for up to a quarter of a tensor core's rows.
constexpr i64 most_single_queries = 4;
// The Hopper kernel is never chosen for fewer.
constexpr i64 fewest_hopper_queries = 65;
constexpr i64 fewest_hopper_keys = 129;

// The tiled kernel, which runs on every GPU.

constexpr int widest_row_bytes = 1024;  // Of queries and keys.
constexpr int tiled_threads = 128;

constexpr Tiling portable_tiling(const Form& form) {
  constexpr int least_shared_bytes = 99 * 1024;  // Of all supported GPUs: sm_86, sm_89 and sm_120.
  for (int keys = slab_row_bytes / form.element_bytes; keys >= 16; keys /= 2) {
    const Tiling tiling{.rows = 64, .keys = keys, .stages = 2};
    if (tiling.operand_bytes(form) <= least_shared_bytes) return tiling;
  }
  return {.rows = 64, .keys = 16, .stages = 1};
}

struct TiledArguments {
  Problem problem;
  i64 splits;  // Blocks that share a row's keys.
  // With several splits, their unnormalised results: [batch, heads, queries, splits] of `value_features`
  // sums, and of a peak and a total.
  f32* sums;
  f32* statistics;
};

constexpr int merge_threads = 128;
constexpr int merged_columns = 4;  // By each thread.
constexpr int merged_at_once = 4;  // Splits whose loads a thread has in flight.

// The threads that share the splits of one vector of a row.
constexpr int merge_sharers(i64 splits) {
  int sharers = 1;
  while (sharers < 32 && sharers * i64{merged_at_once} < splits) sharers *= 2;
  return sharers;
}

// The kernel for single queries.

constexpr int single_threads = 256;
constexpr int single_keys_at_once = 8;  // That a group loads before it uses the first.

// The threads that share a key, with 16 bytes each. They must fit a warp.
constexpr int single_group_threads(const Form& form) {
  const int widest = form.features > form.value_features ? form.features : form.value_features;
  int threads = 4;
  while (16 * threads < widest * form.element_bytes) threads *= 2;
  return threads;
}

// The kernel for sm_90.

constexpr int warp_group_threads = 128;
constexpr int warp_group_rows = 64;
constexpr int hopper_control_bytes = 1024;  // Of shared memory, for barriers and the producer's messages.

constexpr int hopper_threads(const Tiling& tiling) {
  return (tiling.rows / warp_group_rows + 1) * warp_group_threads;
}

// Narrow heads are bound by the softmax, which a third warp group helps to hide, and leave it the registers.
constexpr bool suits_three_warp_groups(const Form& form) {
  return value_part_width(form) <= 64 && form.features <= 128 && form.defers_scale() &&
         form.masking == Masking::none;
}

constexpr Tiling hopper_tiling(const Form& form, int warp_groups) {
  constexpr int most_operand_bytes = 227 * 1024 - hopper_control_bytes;
  const int wide_keys = form.has_bias ? 64 : 96;
  Tiling tiling{.rows = warp_groups * warp_group_rows,
                .keys = value_part_width(form) <= 128 ? 128 : wide_keys,
                .stages = 2};
  while (tiling.operand_bytes(form) > most_operand_bytes) tiling.keys -= form.has_bias ? 32 : 16;
  Tiling deeper = tiling;
  deeper.query_stages = 2;
  return deeper.operand_bytes(form) <= most_operand_bytes ? deeper : tiling;
}

struct HopperArguments {
  TensorMap query, key, value;
  Problem problem;
  u32* next_tile;  // Zero before and after the kernel.
  u32 tiles;
  u32 section_heads;   // Heads that are worked on together, because what they read fits the L2 cache.
  u32 is_batch_inner;  // Whether a section goes through the batch first, which shares a bias.
};

}  // namespace ingot::cuda::attention
