#include "runtime/cuda/launchers/attention.h"

#include "runtime/cuda/session.h"
#include "runtime/cuda/tensor_maps.h"

namespace ingot::cuda::attention {
namespace {

i64 min(i64 a, i64 b) { return a < b ? a : b; }
i64 max(i64 a, i64 b) { return a > b ? a : b; }

// A finite score stays finite.
f32 unscaled(f32 score, f32 scale) { return score / scale < -__FLT_MAX__ ? -__FLT_MAX__ : score / scale; }

i64 result_rows(const Problem& problem) { return problem.batch * problem.heads * problem.queries; }

// The keys that any query can see.
i64 reach(const Form& form, const Problem& problem) {
  return form.is_causal ? min(problem.keys, problem.queries) : problem.keys;
}

// The kernel for single queries.

bool suits_single(rt::Call* call, const Form& form, const Problem& problem) {
  constexpr i64 resident_blocks = 2;
  // Beyond these, splitting the keys over the card is faster. Float32 gains less from the tensor cores.
  const i64 most_steps = form.element_bytes == 2 ? 2 : 4;
  const i64 step_keys = i64{single_keys_at_once} * single_threads / single_group_threads(form);
  return reach(form, problem) <= most_steps * step_keys &&
         result_rows(problem) <= resident_blocks * multiprocessors(call);
}

// The tiled kernel.

i64 tiled_blocks(const Form& form, const Problem& problem) {
  const i64 row_tiles = ceil_div<i64>(problem.queries * form.packed_heads, portable_tiling(form).rows);
  return problem.batch * problem.heads / form.packed_heads * row_tiles * value_parts(form);
}

// How many blocks share each row's keys, so that the card is full.
i64 splits_for(rt::Call* call, const Form& form, const Problem& problem) {
  if (reach(form, problem) < fewest_split_keys) return 1;
  const Tiling tiling = portable_tiling(form);
  constexpr i64 shared_bytes = 224 << 10;  // Of a multiprocessor, at most.
  const i64 resident_blocks = min(shared_bytes / tiling.operand_bytes(form), 4);
  const i64 key_tiles = ceil_div<i64>(reach(form, problem), tiling.keys);
  const auto splits = [&](i64 blocks_each, i64 fewest_tiles) {
    return min(blocks_each * multiprocessors(call) / tiled_blocks(form, problem), key_tiles / fewest_tiles);
  };
  // With few rows, even short splits repay their merging, as long as they go to idle multiprocessors.
  const bool has_few_rows = problem.queries * form.packed_heads <= 16;
  return max(splits(resident_blocks, 8), has_few_rows ? max(splits(1, 2), 1) : 1);
}

bool launch_tiled(rt::Call* call, const Kernels& kernels, const Problem& problem) {
  const Form& form = kernels.form;
  const i64 splits = splits_for(call, form, problem);
  const Launch shape{kernels.tiled, tiled_threads, tiled_blocks(form, problem) * splits,
                     portable_tiling(form).operand_bytes(form)};
  TiledArguments arguments{.problem = problem, .splits = splits, .sums = nullptr, .statistics = nullptr};
  if (splits == 1) return launch(call, shape, &arguments, sizeof arguments);

  const i64 partials = result_rows(problem) * splits;
  arguments.sums = reinterpret_cast<f32*>(
      rt::scratch(call, partials * (form.value_features + 2) * static_cast<i64>(sizeof(f32))));
  if (arguments.sums == nullptr) return false;
  arguments.statistics = arguments.sums + partials * form.value_features;
  const i64 threads = result_rows(problem) * (form.value_features / merged_columns) * merge_sharers(splits);
  return launch(call, shape, &arguments, sizeof arguments) &&
         launch(call, {kernels.merge, merge_threads, ceil_div<i64>(threads, merge_threads)}, &arguments,
                sizeof arguments);
}

// The Hopper kernel.

struct Operands {
  BoxedTensor query, key, value;
};

Operands operands_of(const Form& form, const Tiling& tiling, const Problem& problem) {
  const auto boxed = [&](const View& view, i64 width, i64 rows, i64 heads, int box_rows) {
    return BoxedTensor{.data = view.data,
                       .sizes = {width, rows, heads, problem.batch},
                       .outer_strides = {view.row_stride, view.head_stride, view.batch_stride},
                       .box_rows = box_rows};
  };
  const i64 key_heads = problem.heads / problem.heads_per_key;
  return {.query = boxed(problem.query, form.features, problem.queries, problem.heads, warp_group_rows),
          .key = boxed(problem.key, form.features, problem.keys, key_heads, tiling.keys),
          .value = boxed(problem.value, form.value_features, problem.keys, key_heads, tiling.keys)};
}

i64 hopper_tiles(const Form& form, const Tiling& tiling, const Problem& problem) {
  return problem.batch * problem.heads * ceil_div<i64>(problem.queries, tiling.rows) * value_parts(form);
}

bool shares_bias_in_batch(const Form& form, const Problem& problem) {
  return form.has_bias && problem.bias.batch_stride == 0 && problem.bias.row_stride != 0;
}

// Tiles of equal length go head by head. Others are sorted by length over as many heads as the cache holds.
i64 section_heads(const Form& form, const Problem& problem) {
  if (shares_bias_in_batch(form, problem)) return problem.batch;
  if (!form.is_causal && form.masking == Masking::none) return 1;
  constexpr i64 cached_bytes =
      24 << 20;  // Half of the L2 cache, which keeps a copy for each side of the chip.
  const i64 key_heads = problem.batch * problem.heads / problem.heads_per_key;
  const i64 head_bytes = reach(form, problem) * (form.features + form.value_features) * form.element_bytes;
  const i64 sections = ceil_div(key_heads, max(cached_bytes / head_bytes, 1));
  return ceil_div(key_heads, sections) * problem.heads_per_key;
}

bool suits_hopper(rt::Call* call, const Form& form, const Problem& problem) {
  if (!runs_warp_groups(call) || problem.queries < fewest_hopper_queries || problem.keys < fewest_hopper_keys)
    return false;
  const Tiling tiling = hopper_tiling(form, 2);
  const auto [query, key, value] = operands_of(form, tiling, problem);
  const bool fills_card = 2 * hopper_tiles(form, tiling, problem) >= multiprocessors(call);
  return (fills_card || splits_for(call, form, problem) == 1) && can_map(query) && can_map(key) &&
         can_map(value);
}

// Three warp groups take a seventh less time for a row, but their tiles fit some problems worse.
bool gains_from_three_warp_groups(rt::Call* call, const Form& form, const Problem& problem) {
  const auto rows_in_turn = [&](int warp_groups) {
    const Tiling tiling = hopper_tiling(form, warp_groups);
    return ceil_div<i64>(hopper_tiles(form, tiling, problem), multiprocessors(call)) * tiling.rows;
  };
  return 6 * rows_in_turn(3) < 7 * rows_in_turn(2);
}

bool launch_hopper(rt::Call* call, const Kernels& kernels, const Problem& problem) {
  const Form& form = kernels.form;
  const bool is_tall = kernels.tall_hopper >= 0 && gains_from_three_warp_groups(call, form, problem);
  const Tiling tiling = hopper_tiling(form, is_tall ? 3 : 2);
  HopperArguments arguments;
  __builtin_memset(&arguments, 0, sizeof arguments);  // Launches are compared as bytes, padding included.
  arguments.problem = problem;
  arguments.next_tile = &signals(call)->next_tile;
  arguments.tiles = static_cast<u32>(hopper_tiles(form, tiling, problem));
  arguments.section_heads = static_cast<u32>(section_heads(form, problem));
  arguments.is_batch_inner = shares_bias_in_batch(form, problem) ? 1 : 0;
  const auto [query, key, value] = operands_of(form, tiling, problem);
  const Launch shape{is_tall ? kernels.tall_hopper : kernels.hopper, hopper_threads(tiling),
                     min(arguments.tiles, multiprocessors(call)),
                     tiling.operand_bytes(form) + hopper_control_bytes};
  return encode_tensor_map(call, query, arguments.query) && encode_tensor_map(call, key, arguments.key) &&
         encode_tensor_map(call, value, arguments.value) && launch(call, shape, &arguments, sizeof arguments);
}

}  // namespace

bool attend(rt::Call* call, const Kernels& kernels, Problem problem) {
  if (result_rows(problem) == 0) return true;
  constexpr i64 most_positions = i64{1} << 30;  // The kernels count them in 32 bits.
  if (max(result_rows(problem), problem.keys) > most_positions) {
    return session_of(call).context->report.fail(
        INGOT_REFUSED, "attention on a GPU takes at most 2^30 keys, and as many queries over all heads");
  }
  if (problem.keys == 0) problem.without_keys = 0;
  if (kernels.form.defers_scale()) problem.hidden_score = unscaled(problem.hidden_score, problem.scale);
  if (kernels.single >= 0 && suits_single(call, kernels.form, problem))
    return launch(call, {kernels.single, single_threads, result_rows(problem)}, &problem, sizeof problem);
  return kernels.hopper >= 0 && suits_hopper(call, kernels.form, problem)
             ? launch_hopper(call, kernels, problem)
             : launch_tiled(call, kernels, problem);
}

}  // namespace ingot::cuda::attention
