// Gives each tile of a single-pass scan the fold of the tiles before it, always grouped in the same way.
//
// Tiles publish their totals as the leaves of a tree in which a node has 32 children, and the last tile under
// a node publishes that node's. A tile then reads the earlier siblings of its ancestors, a warp for each
// level. So no tile waits for another's prefix, and rounding does not depend on timing. Blocks start in the
// order of their numbers, so those that one waits for are running.
#pragma once

#include "kernels/cuda/scan/arguments.h"
#include "kernels/cuda/warp.h"

namespace ingot::cuda {

template <class Reducer, class T>
class TileTree {
 public:
  INGOT_INLINE TileTree(TreeNode* nodes, T identity) : nodes_(nodes), identity_(identity) {}

  // Publishes `total`, and returns the fold of the tiles from `first` up to this one. A row may start within
  // a tile, whose total then covers only that row; the row that goes on in the next tile starts in
  // `next_first`.
  INGOT_INLINE T prefix(T total, u32 first, u32 next_first) const {
    static_assert(tree_levels <= scan_threads / warp_size);
    __shared__ T of_levels[tree_levels];
    const u32 level = warp_index();
    if (threadIdx.x == 0) publish(nodes_ + blockIdx.x, total);
    if (level < tree_levels) {
      const u32 shift = level * tree_level_bits;
      const u32 ancestor = blockIdx.x >> shift;
      if (level + 1 < tree_levels && (blockIdx.x + 1) % (warp_size << shift) == 0) {
        const T parent = fold_siblings(level, ancestor, next_first >> shift, ancestor + 1);
        if (lane_index() == 0) publish(nodes_of(level + 1) + ancestor / warp_size, parent);
      }
      const T earlier = fold_siblings(level, ancestor, first >> shift, ancestor);
      if (lane_index() == 0) of_levels[level] = earlier;
    }
    __syncthreads();
    T prefix = of_levels[0];
    for (u32 above = 1; above < tree_levels && blockIdx.x >> above * tree_level_bits != 0; ++above)
      prefix = Reducer::combine(of_levels[above], prefix);
    return prefix;
  }

 private:
  static constexpr u64 mark = u64{1} << 32;

  INGOT_INLINE TreeNode* nodes_of(u32 level) const {
    TreeNode* nodes = nodes_;
    for (u32 below = 0; below < level; ++below) nodes += (gridDim.x >> below * tree_level_bits) + 1;
    return nodes;
  }

  INGOT_INLINE static void publish(TreeNode* node, T total) {
    u64 bits = 0;
    memcpy(&bits, &total, sizeof total);
    store_volatile(node->words, mark | bits % mark, mark | bits / mark);
  }

  INGOT_INLINE static T await(const TreeNode* node) {
    u64 low = 0, high = 0;
    do {
      load_volatile(node->words, low, high);
    } while ((low & high & mark) == 0);
    const u64 bits = low % mark | high * mark;
    T total;
    memcpy(&total, &bits, sizeof total);
    return total;
  }

  // The fold of those nodes in [begin, end) that have the same parent as `node`.
  INGOT_INLINE T fold_siblings(u32 level, u32 node, u32 begin, u32 end) const {
    if (begin >= end) return identity_;
    const u32 sibling = node / warp_size * warp_size + lane_index();
    T total = sibling >= begin && sibling < end ? await(nodes_of(level) + sibling) : identity_;
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2)
      total = Reducer::combine(total, exchange(total, distance));
    return total;
  }

  TreeNode* nodes_;
  T identity_;
};

}  // namespace ingot::cuda
