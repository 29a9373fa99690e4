// Flash attention for every GPU, in 16-bit floats and float32. On sm_90 it serves small problems and
// decoding.
//
// A block takes 64 rows, 16 for each warp, and goes through their keys tile by tile, loading the next tile
// while it works on this one. The rows are the queries of all heads that share those keys, so shared keys are
// read once.
//
// Few rows cannot fill the GPU. Then several blocks split a row's tiles between them, and merge.h joins their
// results. They take the tiles in turn, so each gets its share of whatever stretch a mask shows.
#pragma once

#include "kernels/cuda/attention/products.h"
#include "kernels/cuda/attention/scores.h"

namespace ingot::cuda::attention {

template <class T, Form form, Tiling tiling, class Formulas>
class TiledFlashAttention {
 public:
  INGOT_INLINE static void run(const TiledArguments& arguments) { TiledFlashAttention(arguments).attend(); }

 private:
  static constexpr int part_width = value_part_width(form);
  static constexpr int key_groups = tiling.keys / 8;
  static constexpr int lane_keys = tiling.keys / 4;  // A lane's scores belong to this many consecutive keys.
  static constexpr int vector = 16 / sizeof(T);
  static constexpr bool uses_warp_groups = has_warp_groups && is_half<T>;

  using Tiles = KeyTiles<form, tiling.keys, Formulas>;
  using Lane = LaneScores<form, key_groups, 2>;
  using Scores = f32[key_groups][4];
  using Sums = f32[part_width / 8][4];

  struct Shared {
    Slabs<T, tiling.rows, form.features> queries;
    Slabs<T, tiling.keys, form.features> keys[tiling.stages];
    Slabs<T, tiling.keys, part_width> values[tiling.stages];
  };
  static_assert(sizeof(Shared) == tiling.operand_bytes(form));

  // A tile of keys, and what a lane needs of the mask and the bias there. They are fetched one step ahead.
  struct Step : Tiles::Step {
    u32 shown[2];
    Pack<T, lane_keys> biases[2];
  };

  INGOT_INLINE explicit TiledFlashAttention(const TiledArguments& arguments)
      : arguments_(arguments), problem_(arguments.problem), formulas_{{arguments.problem}} {
    u32 rest = blockIdx.x;
    const auto take = [&rest](u32 count) {
      const u32 digit = rest % count;
      rest /= count;
      return digit;
    };
    rows_ = static_cast<int>(problem_.queries) * form.packed_heads;
    const u32 row_tiles = ceil_div<u32>(rows_, tiling.rows);
    first_value_ = take(value_parts(form)) * part_width;
    first_row_ = (row_tiles - 1 - take(row_tiles)) * tiling.rows;  // Causal: the longest first.
    split_ = take(arguments.splits);
    first_head_ = take(static_cast<u32>(problem_.heads) / form.packed_heads) * form.packed_heads;
    batch_ = rest;
    const int key_head = static_cast<u32>(first_head_) / static_cast<u32>(problem_.heads_per_key);
    key_ = row_of<T>(problem_.key, batch_, key_head, 0);
    value_ = row_of<T>(problem_.value, batch_, key_head, 0) + first_value_;
  }

  INGOT_INLINE int query_of(u32 row) const { return row / form.packed_heads; }
  INGOT_INLINE int head_of(u32 row) const { return first_head_ + row % form.packed_heads; }
  INGOT_INLINE T* row_in(const View& view, int row) const {
    return row_of<T>(view, batch_, head_of(row), query_of(row));
  }
  INGOT_INLINE int lane_row(int half) const {
    return first_row_ + threadIdx.x / warp_size * 16 + threadIdx.x % warp_size / 4 + 8 * half;
  }
  INGOT_INLINE Lane lane_at(int first_key, int half) const {
    const int row = min(lane_row(half), rows_ - 1);
    return {batch_, head_of(row), query_of(row), first_key + static_cast<int>(threadIdx.x % 4) * lane_keys};
  }
  INGOT_INLINE int value_width() const { return part_width_at<form>(first_value_); }

  INGOT_INLINE void attend() {
    Sums sums;  // As a member, it would not be kept in registers.
    clear(sums);
    begin_kernel();
    if constexpr (form.has_offsets)
      key_ += problem_.key_offsets[batch_], value_ += problem_.value_offsets[batch_];
    const int last_row = min(first_row_ + tiling.rows, rows_) - 1;
    Tiles tiles(formulas_, {batch_, first_head_, query_of(first_row_), query_of(last_row)}, split_,
                arguments_.splits);
    Step step{tiles.first_from(0)};
    Step next{tiles.first_from(step.number + 1)};
    if (step.number < tiles.count()) start_query_load();
    start_loads(tiles, step, 0);
    if constexpr (tiling.stages == 2) start_loads(tiles, next, 1);
    fetch_mask(tiles, step);
#pragma unroll 1
    for (u32 turn = 0; step.number < tiles.count(); ++turn) {
      fetch_mask(tiles, next);
      turn == 0 ? await_copies<tiling.stages - 1>() : await_copies<0>();
      if constexpr (uses_warp_groups) show_to_warp_groups();
      bool is_seen = true;
      if constexpr (form.masking == Masking::hiding) {
        // The warp's own vote only tells the compiler that its lanes stay together.
        is_seen = __any_sync(~0U, __syncthreads_or((step.shown[0] | step.shown[1]) != 0));
      } else {
        __syncthreads();
      }
      if (tiling.stages == 2 && turn > 0) start_loads(tiles, next, (turn + 1) % 2);
      if (is_seen && (uses_warp_groups || __any_sync(~0U, lane_row(0) < rows_)))
        add_tile(sums, step, tiles.first_key_of(step.number), turn % tiling.stages);
      if constexpr (tiling.stages == 1) {
        __syncthreads();
        start_loads(tiles, next, 0);
      }
      step = next;
      next = {tiles.first_from(step.number + 1)};
    }
    await_copies<0>();
    finish(sums, 0);
    finish(sums, 1);
  }

  // Eight threads copy each row of a slab.
  static constexpr int rows_at_once = tiled_threads / 8;

  template <class Matrix>
  INGOT_INLINE static void start_row_copy(Matrix& to, int turn, const T* from, int width, bool is_present) {
    const int column = threadIdx.x % 8 * vector;
    T* first = to.at(threadIdx.x / 8, column) + turn * rows_at_once * to.slab_width;
#pragma unroll
    for (int slab = 0; slab < to.count; ++slab) {
      start_copy(first + slab * to.slab_bytes / sizeof(T), from + slab * to.slab_width,
                 is_present && slab * to.slab_width + column < width);
    }
  }

  INGOT_INLINE void start_query_load() {
#pragma unroll
    for (int turn = 0; turn < tiling.rows / rows_at_once; ++turn) {
      const int row = first_row_ + turn * rows_at_once + threadIdx.x / 8;
      start_row_copy(shared_.queries, turn, row_in(problem_.query, row) + threadIdx.x % 8 * vector,
                     form.features, row < rows_);
    }
  }

  // Keys are placed out of order, so that the scores that a lane gets belong to consecutive ones.
  template <class Matrix>
  INGOT_INLINE void start_key_load(Matrix& to, const T* from, i64 stride, int width, int first_key,
                                   int keys) {
    const u32 row = threadIdx.x / 8;
    const int key = first_key + row % 8 / 2 * lane_keys + row / 8 * 2 + row % 2;
    from = pinned(from + key * stride + threadIdx.x % 8 * vector);
#pragma unroll
    for (int turn = 0; turn < tiling.keys / rows_at_once; ++turn, from += 4 * stride)
      start_row_copy(to, turn, from, width, key + 4 * turn < keys);
  }

  INGOT_INLINE void start_loads(const Tiles& tiles, const Step& step, u32 stage) {
    if (step.number < tiles.count()) {
      const int first = tiles.first_key_of(step.number);
      start_key_load(shared_.keys[stage], key_, problem_.key.row_stride, form.features, first, tiles.keys());
      start_key_load(shared_.values[stage], value_, problem_.value.row_stride, value_width(), first,
                     tiles.keys());
    }
    end_copy_group();
  }

  INGOT_INLINE void fetch_mask(const Tiles& tiles, Step& step) const {
    if (step.number >= tiles.count()) return;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Lane lane = lane_at(tiles.first_key_of(step.number), half);
      if (form.masks_by_key && half == 1) {
        step.shown[1] = step.shown[0];
      } else {
        step.shown[half] = step.is_masked ? lane.shown(formulas_) : ~0U;
      }
      if constexpr (form.has_bias) {
        const T* row = row_of<T>(problem_.bias, batch_, lane.head, lane.query);
        step.biases[half] = load_first<lane_keys>(row + lane.first_key, tiles.keys() - lane.first_key);
      }
    }
  }

  INGOT_INLINE void apply_mask(Scores& scores, const Step& step, int first_key) const {
    const bool is_at_edge = first_key + tiling.keys > keys_in_reach<form>(problem_, query_of(first_row_));
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Lane lane = lane_at(first_key, half);
      lane.adjust(scores, half, formulas_, step.biases[half]);
      if (step.is_masked) lane.hide(scores, half, step.shown[half], problem_);
      if (is_at_edge) lane.hide_beyond_edges(scores, half, problem_);
    }
  }

  INGOT_INLINE void add_tile(Sums& sums, const Step& step, int first_key, u32 stage) {
    Scores scores = {};
    if constexpr (uses_warp_groups) {
      start_group_scores(scores, shared_.queries, shared_.keys[stage]);
      wgmma::wait<0>();
      wgmma::pin(scores);
    } else {
      find_warp_scores(scores, shared_.queries, shared_.keys[stage]);
    }
    apply_mask(scores, step, first_key);
    softmax_.weigh(scores, exponent_factor<form>(problem_)).apply(sums);
    if constexpr (uses_warp_groups) {
      u32 weights[key_groups / 2][4];
      pack_weights<T>(weights, scores);
      start_group_sums(sums, weights, shared_.values[stage]);
      wgmma::wait<0>();
      wgmma::pin(sums);
    } else {
      add_warp_sums(sums, scores, shared_.values[stage]);
    }
  }

  INGOT_INLINE void finish(const Sums& sums, int half) {
    const int row = lane_row(half);
    const f32 total = quad_sum(softmax_.totals[half]);
    if (arguments_.splits == 1) {
      store_row(row_in(problem_.result, row) + first_value_, row < rows_, value_width(), sums, half,
                normaliser(problem_, total));
    } else if (row < rows_) {
      const i64 place =
          ((batch_ * problem_.heads + head_of(row)) * problem_.queries + query_of(row)) * arguments_.splits +
          split_;
      store_row(arguments_.sums + place * form.value_features + first_value_, total != 0, value_width(), sums,
                half, 1);
      const f32 statistics[] = {softmax_.peaks[half], total};
      store<aligned>(arguments_.statistics + 2 * place, statistics,
                     Whole{threadIdx.x % 4 == 0 && first_value_ == 0});
    }
  }

  const TiledArguments& arguments_;
  const Problem& problem_;
  Formulas formulas_;
  Shared& shared_ = *shared_memory<Shared>();
  int batch_, first_head_, first_row_, first_value_, split_;
  int rows_;
  const T *key_, *value_;
  OnlineSoftmax softmax_;
};

}  // namespace ingot::cuda::attention
