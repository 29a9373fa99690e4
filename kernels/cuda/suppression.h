// Non-maximum suppression, 32 boxes at a time. Every block settles those for itself, and then its threads
// hold their own later boxes against the survivors. Several blocks must be launched cooperatively.
#pragma once

#include "kernels/cuda/warp.h"

namespace ingot::cuda {

template <class T>
struct Box {
  T edges[4];

  INGOT_INLINE T area() const { return (edges[2] - edges[0]) * (edges[3] - edges[1]); }
  INGOT_INLINE bool overlaps(const Box& other, f64 most) const {
    const auto shared = [&](int axis) {
      return max(min(edges[axis + 2], other.edges[axis + 2]) - max(edges[axis], other.edges[axis]), T{0});
    };
    const T intersection = shared(0) * shared(1);
    if (intersection == 0 && most >= 0) return false;  // Most pairs are spared the division.
    return intersection / (area() + other.area() - intersection) > most;
  }
};

// `boxes` is [4, count].
template <class T>
INGOT_INLINE void suppress(const T* boxes, bool* survives, i64 count, f64 most_overlap, Signals* signals) {
  const auto chunk = static_cast<Box<T>*>(shared_area<warp_size * sizeof(Box<T>)>());
  const auto victims = static_cast<u32*>(shared_area<warp_size * sizeof(u32)>());
  const auto box_at = [&](i64 place) {
    Box<T> box;
#pragma unroll
    for (int edge = 0; edge < 4; ++edge) box.edges[edge] = read(boxes + edge * count + place, place < count);
    return box;
  };
  const i64 own = i64{blockIdx.x} * blockDim.x + threadIdx.x, threads = i64{gridDim.x} * blockDim.x;
  begin_kernel();
  for (i64 place = own; place < count; place += threads) survives[place] = true;

  for (i64 first = 0; first < count; first += warp_size) {
    const Box<T> candidate = box_at(first + lane_index());
    gridDim.x == 1 ? __syncthreads() : grid_barrier(signals);
    if (warp_index() == 0) chunk[lane_index()] = candidate;
    // A quicker block may have struck out some of these already, which changes nothing.
    u32 alive = __ballot_sync(~0U, first + lane_index() < count && survives[first + lane_index()]);
    __syncthreads();
    for (u32 box = warp_index(); box < warp_size; box += warp_count()) {
      const u32 lanes =
          __ballot_sync(~0U, lane_index() > box && chunk[box].overlaps(candidate, most_overlap));
      if (lane_index() == 0) victims[box] = lanes;
    }
    __syncthreads();
#pragma unroll
    for (int box = 0; box < warp_size; ++box) alive &= (alive >> box & 1) != 0 ? ~victims[box] : ~0U;
    for (i64 place = first + own; place < count; place += threads) {
      if (place < first + warp_size) {
        survives[place] = (alive >> (place - first) & 1) != 0;
      } else if (survives[place]) {
        const Box<T> box = box_at(place);
        bool is_hit = false;
        for (u32 rest = alive; rest != 0; rest &= rest - 1)
          is_hit |= chunk[__ffs(rest) - 1].overlaps(box, most_overlap);
        if (is_hit) survives[place] = false;
      }
    }
  }
}

}  // namespace ingot::cuda
