#include "runtime/cuda/launchers/gemm.h"

#include <alloca.h>

#include <cstring>

#include "runtime/cuda/launchers/sizes.h"

namespace ingot::cuda {
namespace {

// At most: only the device knows where groups end. The rows after the last group count as one more.
i64 tiles_of(const GemmSizes& sizes, int rows, int columns) {
  const i64 row_tiles = least(ceil_div(sizes.rows, rows) + sizes.groups, sizes.rows);
  return row_tiles * ceil_div(sizes.columns / sizes.parts, columns / sizes.parts);
}

template <class Last>
bool launch_with(rt::Call* call, const Launch& shape, const void* parameters, int bytes, const Last& last) {
  auto* const all = static_cast<char*>(alloca(bytes + sizeof last));
  memcpy(all, parameters, bytes);
  memcpy(all + bytes, &last, sizeof last);
  return launch(call, shape, all, bytes + static_cast<int>(sizeof last));
}

// Enough blocks to keep memory busy, if each reads enough to repay adding up their sums. A single row leaves
// room on each multiprocessor for the next product to fetch its weights, and over 64 rows leave none for a
// second block.
i64 blocks_for_each_tile(rt::Call* call, const StreamingLaunch& gemm, i64 tiles) {
  constexpr i64 worthwhile_elements = 64 << 10;
  if (gemm.sizes.groups > 0 || tiles > Signals::most_split_tiles) return 1;
  const i64 elements = (gemm.tiling.rows + gemm.tiling.columns) * gemm.sizes.depth;
  const i64 blocks =
      least((gemm.tiling.rows == 1 || gemm.tiling.rows > 64 ? 1L : 2L) * multiprocessors(call) / tiles,
            elements / worthwhile_elements);
  return blocks < 1 ? 1 : blocks;
}

bool map_matrices(rt::Call* call, const void* data, i64 count, i64 rows, i64 depth, i64 stride, int box_rows,
                  TensorMap& map) {
  const i64 pitch = rows == 1 ? depth : stride;
  const i64 matrix = count == 1 ? pitch : rows * pitch;
  return encode_tensor_map(call,
                           {.data = const_cast<void*>(data),
                            .sizes = {depth, rows, count, 1},
                            .outer_strides = {pitch, matrix, matrix},
                            .box_rows = box_rows},
                           map);
}

}  // namespace

bool launch_gemm(rt::Call* call, const StreamingLaunch& gemm, const void* parameters, int bytes) {
  const StreamTiling& tiling = gemm.tiling;
  const i64 tiles = tiles_of(gemm.sizes, tiling.rows, tiling.columns);
  if (tiles == 0) return true;
  const i64 steps = ceil_div(gemm.sizes.depth, tiling.depth);
  const i64 each = ceil_div(steps, blocks_for_each_tile(call, gemm, tiles));
  const bool reads_once = gemm.sizes.rows <= tiling.rows && weights_outgrow_cache(call);
  const i64 sharers = ceil_div(steps, each);
  DepthSplit split{static_cast<u32>(sharers),
                   static_cast<u32>(each),
                   static_cast<u64>(ceil_div(i64{1} << 32, sharers)),
                   nullptr,
                   signals(call)->arrivals,
                   reads_once ? 1U : 0U};
  const i64 blocks = tiles * split.blocks;
  if (split.blocks > 1) {
    const i64 sums = blocks * StreamTiling::threads * tiling.sums_per_thread(gemm.sizes.parts);
    split.partials = rt::scratch(call, sums * static_cast<i64>(sizeof(f32)));
    if (split.partials == nullptr) return false;
  }
  const Launch shape{.kernel = gemm.kernel,
                     .threads = StreamTiling::threads,
                     .blocks = blocks,
                     .shared_bytes = gemm.shared_bytes,
                     .most_spread = 2};
  if (!tiling.has_warp_groups()) return launch_with(call, shape, parameters, bytes, split);
  MappedSplit mapped;
  memset(&mapped, 0, sizeof mapped);  // Launches are compared as bytes, padding included.
  mapped.split = split;
  return map_matrices(call, gemm.left, 1, gemm.sizes.rows, gemm.sizes.depth, gemm.left_stride, tiling.rows,
                      mapped.left) &&
         launch_with(call, shape, parameters, bytes, mapped);
}

bool launch_gemm(rt::Call* call, const PersistentLaunch& gemm, const void* parameters, int bytes) {
  const GemmSizes& sizes = gemm.sizes;
  const i64 tiles = tiles_of(sizes, PersistentTiling::rows, gemm.tiling.columns);
  if (tiles == 0) return true;
  GemmMaps maps{};
  const i64 matrices = sizes.groups == 0 ? 1 : sizes.groups;
  const Launch shape{gemm.kernel, PersistentTiling::threads, least(tiles, multiprocessors(call)),
                     gemm.tiling.shared_bytes()};
  return (gemm.left == nullptr || map_matrices(call, gemm.left, 1, sizes.rows, sizes.depth, gemm.left_stride,
                                               PersistentTiling::rows, maps.left)) &&
         map_matrices(call, gemm.weights, matrices, sizes.columns, sizes.depth, sizes.depth,
                      gemm.tiling.columns / 2, maps.weights) &&
         launch_with(call, shape, parameters, bytes, maps);
}

}  // namespace ingot::cuda
