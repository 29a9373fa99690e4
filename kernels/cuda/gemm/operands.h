// The operands of a GEMM, and the tiles of rows that a grouped one has.
#pragma once

#include "kernels/cuda/gemm/tilings.h"
#include "kernels/cuda/memory.h"

namespace ingot::cuda {

// Rows of both matrices are dense, aligned to 16 bytes, and a multiple of 8 long.
template <class T>
struct GemmOperands {
  const T* left;
  i64 left_stride;
  const T* weights;  // [groups, columns, depth]
  u32 rows, columns, depth;
  const T* bias = nullptr;
  u32 groups = 1;
  const i32* ends = nullptr;     // Of each group's rows. Those after the last give zeros.
  const i32* sources = nullptr;  // For each row its place in `left`, or -1 for zeros.
};

// Rows from `first` on, as many as fit in a tile and lie before `end`. Those after the last group count as
// one more, which has no weights.
struct RowTile {
  u32 first, end, group;
};

// Cuts each group's rows into tiles of `size`. All lanes of a warp call it together, and each looks at one
// group at a time. Ends that are out of order or range are refused elsewhere, and harmless here.
template <class T, int size, bool is_grouped>
class RowTiles {
 public:
  INGOT_INLINE explicit RowTiles(const GemmOperands<T>& operands) : operands_(operands) {}

  INGOT_INLINE u32 count() const {
    if constexpr (!is_grouped) return tiles_of({0, operands_.rows});
    u32 own = 0;
#pragma unroll 1
    for (u32 group = lane(); group <= operands_.groups; group += warp_size) own += tiles_of(rows_of(group));
    return __reduce_add_sync(all_lanes, own);
  }

  // One past the last has no rows.
  INGOT_INLINE RowTile operator[](u32 index) const {
    if constexpr (!is_grouped) return {index * size, operands_.rows, 0};
#pragma unroll 1
    for (u32 base = 0; base <= operands_.groups; base += warp_size) {
      const RowTile own = rows_of(base + lane());
      u32 through = tiles_of(own);
#pragma unroll
      for (int distance = 1; distance < warp_size; distance *= 2) {
        const u32 before = __shfl_up_sync(all_lanes, through, distance);
        if (lane() >= distance) through += before;
      }
      if (const u32 owners = __ballot_sync(all_lanes, index < through); owners != 0) {
        const int owner = __ffs(owners) - 1;
        const u32 first = own.first + (index + tiles_of(own) - through) * size;
        return {__shfl_sync(all_lanes, first, owner), __shfl_sync(all_lanes, own.end, owner), base + owner};
      }
      index -= __shfl_sync(all_lanes, through, warp_size - 1);
    }
    return {0, 0, operands_.groups};
  }

 private:
  static constexpr u32 all_lanes = ~0U;
  INGOT_INLINE static u32 lane() { return threadIdx.x % warp_size; }
  INGOT_INLINE static u32 tiles_of(const RowTile& group) {
    return (group.end - group.first + size - 1) / size;
  }

  INGOT_INLINE u32 start_of(u32 group) const {
    if (group == 0) return 0;
    return group > operands_.groups ? operands_.rows : min<u32>(operands_.ends[group - 1], operands_.rows);
  }
  INGOT_INLINE RowTile rows_of(u32 group) const {
    const u32 first = start_of(group);
    return {first, max(first, start_of(group + 1)), group};
  }

  const GemmOperands<T>& operands_;
};

}  // namespace ingot::cuda
