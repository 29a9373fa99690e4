// The positions of a mask's true elements, in one pass. A thread packs 32 elements into a word and counts
// them; the warp then takes each word in turn, a lane for each bit, so that its writes are neighbours.
#pragma once

#include "kernels/cuda/scan/tree.h"

namespace ingot::cuda {

INGOT_INLINE u32 word_of_mask(const bool* mask, i64 first, i64 length) {
  constexpr int lanes = 16;
  u32 word = 0;
#pragma unroll
  for (int half = 0; half < 2 * lanes; half += lanes) {
    const Part live{Part::between(0, min<i64>(max<i64>(length - first - half, 0), lanes))};
    const auto vector = load<lanes, unaligned>(mask + first + half, live);
#pragma unroll
    for (int lane = 0; lane < lanes; ++lane) word |= u32{vector[lane]} << (half + lane);
  }
  return word;
}

INGOT_INLINE void find_true_positions(const Compaction& problem) {
  constexpr int round = warp_size * 32;
  constexpr int warps = scan_threads / warp_size;
  __shared__ u32 counts[warps];
  begin_kernel();
  const i64 start = (i64{blockIdx.x} * warps + warp_index()) * mask_words * round;
  u32 words[mask_words];
  u32 count = 0;
#pragma unroll
  for (int i = 0; i < mask_words; ++i) {
    words[i] = word_of_mask(problem.mask, start + i * round + lane_index() * 32, problem.length);
    count += __popc(words[i]);
  }
  count = sum_of_lanes(count);
  if (lane_index() == 0) counts[warp_index()] = count;
  __syncthreads();
  count = lane_index() < warps ? counts[lane_index()] : 0;
  i64 place = sum_of_lanes(lane_index() < warp_index() ? count : 0);
  if (problem.tree != nullptr) place += TileTree<Sum, i64>(problem.tree, 0).prefix(sum_of_lanes(count), 0, 0);

#pragma unroll
  for (int i = 0; i < mask_words; ++i) {
    for (u32 owners = __ballot_sync(~0U, words[i] != 0); owners != 0; owners &= owners - 1) {
      const int owner = __ffs(owners) - 1;
      const u32 word = from_lane(words[i], owner);
      const i64 to = place + count_earlier(word);
      if ((word >> lane_index() & 1) != 0 && to < problem.count)
        problem.positions[to] = start + i * round + owner * 32 + lane_index();
      place += __popc(word);
    }
  }
}

}  // namespace ingot::cuda
