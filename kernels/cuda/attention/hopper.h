// Flash attention for sm_90 in 16-bit floats, after the method of FlashAttention-3.
//
// One block stays on each multiprocessor and takes tiles of queries from a counter, the longest first. One
// warp, the producer, decides which tiles of keys the queries can see and has the TMA copy them into rings in
// shared memory. Two or three warp groups, the consumers, take 64 queries each and follow its steps.
//
// In each step a consumer starts two products: this step's scores, and the previous step's weights times
// their values. It computes the softmax while the second runs. Consumers take turns to start their products,
// so that the tensor cores work for one while the others are at their softmax. The steps run on from one tile
// of queries into the next, so the pipeline drains only once.
#pragma once

#include "kernels/cuda/attention/products.h"
#include "kernels/cuda/attention/scores.h"
#include "kernels/cuda/tma.h"

namespace ingot::cuda::attention {

template <class T, Form form, Tiling tiling, class Formulas>
class HopperFlashAttention {
 public:
  INGOT_INLINE static void run(const HopperArguments& arguments) {
    // Other GPUs are given the same source, but never launch it.
    if constexpr (has_warp_groups) {
      static_assert(sizeof(Shared) <= tiling.operand_bytes(form) + hopper_control_bytes);
      Shared& shared = *shared_memory<Shared>();
      if (threadIdx.x == 0) {
        for (auto& pipeline : shared.query_pipelines) pipeline.initialise(warps_per_group);
        shared.key_pipeline.initialise(consumers * warps_per_group);
        shared.value_pipeline.initialise(consumers * warps_per_group);
      }
      __syncthreads();
      begin_kernel();
      const Formulas formulas{{arguments.problem}};
      // The shuffle tells the compiler that the whole warp agrees.
      const int group = __shfl_sync(~0U, threadIdx.x / warp_group_threads, 0);
      if (group == 0) {
        lower_registers_to<consumers == 2 ? 40 : 32>();
        if (threadIdx.x < warp_size) Producer{arguments, shared, formulas}.run();
      } else {
        raise_registers_to<consumers == 2 ? 232 : 160>();
        Consumer{arguments.problem, shared, formulas, group - 1}.run();
      }
    }
  }

 private:
  static constexpr int consumers = tiling.rows / warp_group_rows;
  static constexpr int warps_per_group = warp_group_threads / warp_size;
  static constexpr int part_width = value_part_width(form);
  static constexpr int key_groups = tiling.keys / 8;

  struct QueryTile {
    int batch, head, first_query, first_value;
  };

  // The producer's message that comes with a tile of keys.
  struct alignas(8) Step {
    enum Flag : u32 { is_first = 1, is_last = 2, is_masked = 4, is_at_edge = 8, is_end = 16 };
    int first_key;
    u32 flags;
    INGOT_INLINE bool has(Flag flag) const { return (flags & flag) != 0; }
  };

  // More than the producer can be ahead of the consumer that is storing the oldest.
  static constexpr int remembered_tiles = 8;
  static_assert(tiling.stages + 3 <= remembered_tiles);

  struct Shared {
    Slabs<T, warp_group_rows, form.features> queries[tiling.query_stages][consumers];
    Slabs<T, tiling.keys, form.features> keys[tiling.stages];
    Slabs<T, tiling.keys, part_width> values[tiling.stages];
    Pipeline<tiling.query_stages> query_pipelines[consumers];
    Pipeline<tiling.stages> key_pipeline, value_pipeline;
    Step steps[tiling.stages];
    QueryTile tiles[remembered_tiles];
  };

  struct Producer {
    const HopperArguments& arguments;
    Shared& shared;
    const Formulas& formulas;
    u32 steps = 0, tiles = 0;  // Sent so far.

    struct Corner {
      int column, row, head, batch;
    };
    Corner pending_values = {};  // Consumers need a step's values only in the next step.

    INGOT_INLINE void run() {
      for (u32 index = blockIdx.x; index < arguments.tiles; ++tiles) {
        send(tile_at(index));
        // Each tile that is taken counts once, so the last leaves the counter at zero.
        if (threadIdx.x == 0) index = gridDim.x + atomicInc(arguments.next_tile, arguments.tiles - 1);
        index = __shfl_sync(~0U, index, 0);
      }
      if (threadIdx.x != 0) return;
      MemoryBarrier& barrier = shared.key_pipeline.acquire(steps);
      shared.steps[steps % tiling.stages] = {0, Step::is_end};
      barrier.arrive();
      send_pending_values();
    }

    // Within a section of heads, the last queries come first: under a causal mask they have the most keys.
    INGOT_INLINE QueryTile tile_at(u32 index) const {
      const Problem& problem = arguments.problem;
      const u32 heads = problem.heads;
      const u32 query_tiles = ceil_div<u32>(problem.queries, tiling.rows);
      const int part = index % value_parts(form);
      index /= value_parts(form);
      const u32 first_head = index / (arguments.section_heads * query_tiles) * arguments.section_heads;
      const u32 section_heads =
          min(arguments.section_heads, static_cast<u32>(problem.batch) * heads - first_head);
      index -= first_head * query_tiles;
      const int query_tile = query_tiles - 1 - index / section_heads;
      const u32 matrix = first_head + index % section_heads;
      const u32 batches = problem.batch;
      const bool is_batch_inner = form.has_bias && arguments.is_batch_inner != 0;
      const int batch = is_batch_inner ? matrix % batches : matrix / heads;
      const int head = is_batch_inner ? matrix / batches : matrix % heads;
      return {batch, head, query_tile * tiling.rows, part * part_width};
    }

    INGOT_INLINE void send(const QueryTile& tile) {
      const Problem& problem = arguments.problem;
      if (threadIdx.x == 0) {
        shared.tiles[tiles % remembered_tiles] = tile;
        if constexpr (tiling.query_stages == 1) prefetch_queries(tile);
      }
      const int key_head = static_cast<u32>(tile.head) / static_cast<u32>(problem.heads_per_key);
      const int last_query = min<int>(tile.first_query + tiling.rows, problem.queries) - 1;
      KeyTiles<form, tiling.keys, Formulas> key_tiles(formulas,
                                                      {tile.batch, tile.head, tile.first_query, last_query});
      auto found = key_tiles.first_from(0);
      // Queries that see nothing still take one step, which gives them their result.
      found.number = min(found.number, key_tiles.count() - 1);
      for (u32 flags = Step::is_first; found.number < key_tiles.count(); ++steps, flags = 0) {
        const int first_key = found.number * tiling.keys;
        if (found.is_masked) flags |= Step::is_masked;
        if (first_key + tiling.keys > keys_in_reach<form>(problem, tile.first_query))
          flags |= Step::is_at_edge;
        found = key_tiles.first_from(found.number + 1);
        if (found.number >= key_tiles.count()) flags |= Step::is_last;
        if (threadIdx.x == 0) send_step({first_key, flags}, tile, key_head);
        __syncwarp();
      }
    }

    INGOT_INLINE void send_step(Step step, const QueryTile& tile, int key_head) {
      MemoryBarrier& barrier = shared.key_pipeline.acquire(steps);
      shared.steps[steps % tiling.stages] = step;
      copy(shared.keys[steps % tiling.stages], arguments.key, {0, step.first_key, key_head, tile.batch},
           barrier);
      if (tiling.query_stages > 1 && step.has(Step::is_first)) send_queries(tile);
      if (steps > 0) send_pending_values();
      pending_values = {tile.first_value, step.first_key, key_head, tile.batch};
      if (tiling.query_stages == 1 && step.has(Step::is_first)) send_queries(tile);
    }

    INGOT_INLINE void send_pending_values() {
      copy(shared.values[(steps - 1) % tiling.stages], arguments.value, pending_values,
           shared.value_pipeline.acquire(steps - 1));
    }

    INGOT_INLINE void send_queries(const QueryTile& tile) {
#pragma unroll 1
      for (int consumer = 0; consumer < consumers; ++consumer) {
        copy(shared.queries[tiles % tiling.query_stages][consumer], arguments.query,
             {0, tile.first_query + consumer * warp_group_rows, tile.head, tile.batch},
             shared.query_pipelines[consumer].acquire(tiles));
      }
    }

    // Their place in shared memory falls free only just before they are needed.
    INGOT_INLINE void prefetch_queries(const QueryTile& tile) const {
#pragma unroll 1
      for (int row = 0; row < tiling.rows; row += warp_group_rows) {
        for (int column = 0; column < form.features; column += 64)
          prefetch_box(arguments.query, column, tile.first_query + row, tile.head, tile.batch);
      }
    }

    template <class Matrix>
    INGOT_INLINE static void copy(Matrix& to, const TensorMap& map, Corner from, MemoryBarrier& barrier) {
      barrier.arrive_expecting(sizeof to);
#pragma unroll
      for (int slab = 0; slab < Matrix::count; ++slab)
        start_box_copy(to.slabs[slab], map, from.column + 64 * slab, from.row, from.head, from.batch,
                       barrier);
    }
  };

  // A lane's part of one tile of the mask and the bias. It is fetched while the scores are being computed.
  struct MaskFragment {
    u32 shown[2];
    u32 biases[2][ceil_div(key_groups, 4)][4];  // Eight neighbouring keys, until the quad exchanges them.
  };

  using Lane = LaneScores<form, key_groups, 8>;
  using Scores = f32[key_groups][4];
  using Weights = u32[key_groups / 2][4];
  using Sums = f32[part_width / 8][4];

  struct Consumer {
    const Problem& problem;
    Shared& shared;
    const Formulas& formulas;
    int index;
    u32 steps = 0;
    u32 tile_number = 0;
    OnlineSoftmax softmax = {};

    INGOT_INLINE void run() {
      // As members, these would not be kept in registers.
      Sums sums;
      Weights weights;
      clear(sums);
      if (index == consumers - 1) pass_turn();
      Step step = await_step(0);
      {
        Scores scores;
        start_scores(step, scores);
        pass_turn();
        MaskFragment mask = fetch_mask(step);
        wgmma::wait<0>();
        weigh(step, mask, scores);
        pack_weights<T>(weights, scores);
      }
      step = await_step(1);
#pragma unroll 1
      for (steps = 1; !step.has(Step::is_end); ++steps) {
        const f32 totals[] = {softmax.totals[0], softmax.totals[1]};
        if (step.has(Step::is_first)) {
          ++tile_number;
          softmax = {};
        }
        Scores scores;
        start_scores(step, scores);
        start_sums(sums, weights);
        pass_turn();
        MaskFragment mask = fetch_mask(step);
        wgmma::wait<1>();
        const Shrinkage shrinkage = weigh(step, mask, scores);
        // This wait also keeps the assembler from moving the next one ahead of the softmax.
        const Step next = await_step(steps + 1);
        await_sums(sums);
        pack_weights<T>(weights, scores);
        if (step.has(Step::is_first)) {
          finish(tile_number - 1, sums, totals);
        } else {
          shrinkage.apply(sums);
        }
        step = next;
      }
      start_sums(sums, weights);
      await_sums(sums);
      finish(tile_number, sums, softmax.totals);
    }

    INGOT_INLINE const QueryTile& tile() const { return shared.tiles[tile_number % remembered_tiles]; }
    // Within the tile, of half 0.
    INGOT_INLINE int row() const {
      return (threadIdx.x - warp_group_threads) / warp_size * 16 + threadIdx.x % warp_size / 4;
    }

    INGOT_INLINE void await_turn() const { wait_at_barrier(1 + index, 2 * warp_group_threads); }
    INGOT_INLINE void pass_turn() const {
      arrive_at_barrier(index == consumers - 1 ? 1 : 2 + index, 2 * warp_group_threads);
    }

    INGOT_INLINE Step await_step(u32 number) {
      shared.key_pipeline.await(number);
      return shared.steps[number % tiling.stages];
    }

    INGOT_INLINE void start_scores(Step step, Scores& scores) {
      if (step.has(Step::is_first)) shared.query_pipelines[index].await(tile_number);
      await_turn();
      start_group_scores(scores, shared.queries[tile_number % tiling.query_stages][index],
                         shared.keys[steps % tiling.stages]);
    }

    // Of the step before.
    INGOT_INLINE void start_sums(Sums& sums, Weights& weights) {
      shared.value_pipeline.await(steps - 1);
      start_group_sums(sums, weights, shared.values[(steps - 1) % tiling.stages]);
    }
    INGOT_INLINE void await_sums(Sums& sums) {
      wgmma::wait<0>();
      wgmma::pin(sums);
      shared.value_pipeline.release(steps - 1);
    }

    INGOT_INLINE Lane lane_at(Step step, int half) const {
      const QueryTile& at = tile();
      return {at.batch, at.head, min<int>(at.first_query + row() + 8 * half, problem.queries - 1),
              step.first_key + static_cast<int>(threadIdx.x % 4) * 2};
    }

    INGOT_INLINE MaskFragment fetch_mask(Step step) const {
      MaskFragment mask{};
      if constexpr (form.masking != Masking::none) {
        if (step.has(Step::is_masked)) {
          mask.shown[0] = lane_at(step, 0).shown(formulas);
          mask.shown[1] = form.masks_by_key ? mask.shown[0] : lane_at(step, 1).shown(formulas);
        }
      }
      if constexpr (form.has_bias) {
        static_assert(key_groups % 4 == 0);
#pragma unroll
        for (int i = 0; i < key_groups / 2; ++i) {
          const Lane lane = lane_at(step, i % 2);
          const int key = step.first_key + i / 2 * 32 + threadIdx.x % 4 * 8;
          const T* from = row_of<T>(problem.bias, lane.batch, lane.head, lane.query) + key;
          const auto eight = load_first<8>(from, static_cast<int>(problem.keys) - key);
          if (i / 2 % 2 == 0 && key + tiling.keys < problem.keys) prefetch(from + tiling.keys);
          for (int word = 0; word < 4; ++word) mask.biases[i % 2][i / 2][word] = eight.words[word];
        }
      }
      return mask;
    }

    // Frees what the finished scores were made of, and turns them into weights.
    INGOT_INLINE Shrinkage weigh(Step step, MaskFragment& mask, Scores& scores) {
      wgmma::pin(scores);
      shared.key_pipeline.release(steps);
      if (step.has(Step::is_last)) shared.query_pipelines[index].release(tile_number);
      adjust(step, mask, scores, 0);
      adjust(step, mask, scores, 1);
      if (form.masking != Masking::none && step.has(Step::is_masked)) {
        Lane::hide(scores, 0, mask.shown[0], problem);
        Lane::hide(scores, 1, mask.shown[1], problem);
      }
      if (step.has(Step::is_at_edge)) {
        lane_at(step, 0).hide_beyond_edges(scores, 0, problem);
        lane_at(step, 1).hide_beyond_edges(scores, 1, problem);
      }
      const Shrinkage shrinkage = softmax.weigh(scores, exponent_factor<form>(problem));
      wgmma::pin(scores);
      return shrinkage;
    }

    INGOT_INLINE void adjust(Step step, MaskFragment& mask, Scores& scores, int half) const {
      Pack<T, Lane::count> biases;
      if constexpr (form.has_bias) {
#pragma unroll
        for (int group = 0; group < key_groups; ++group) {
          if (group % 4 == 0) transpose_in_quad(mask.biases[half][group / 4]);
          biases.words[group] = mask.biases[half][group / 4][group % 4];
        }
      }
      if constexpr (!form.defers_scale()) lane_at(step, half).adjust(scores, half, formulas, biases);
    }

    INGOT_INLINE void store_half(const QueryTile& done, const Sums& sums, int half, f32 total) const {
      const int query = done.first_query + row() + 8 * half;
      store_row(row_of<T>(problem.result, done.batch, done.head, query) + done.first_value,
                query < static_cast<int>(problem.queries), part_width_at<form>(done.first_value), sums, half,
                normaliser(problem, quad_sum(total)));
    }

    // Stores a tile's results, and clears the sums for the next.
    INGOT_INLINE void finish(u32 number, Sums& sums, const f32 (&totals)[2]) {
      const QueryTile done = shared.tiles[number % remembered_tiles];
      store_half(done, sums, 0, totals[0]);
      store_half(done, sums, 1, totals[1]);
      clear(sums);
    }
  };
};

}  // namespace ingot::cuda::attention
