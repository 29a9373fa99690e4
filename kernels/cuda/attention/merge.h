// Joins the results of blocks that split a query's keys, always in the same order.
//
// Each split left a peak, a total and sums, which combine as in the online softmax. A thread takes four
// columns of one query. Where there are many splits, neighbouring threads share them.
#pragma once

#include "kernels/cuda/attention/softmax.h"

namespace ingot::cuda::attention {

struct PartialResult {
  f32 peak = minus_infinity();
  f32 total = 0;
  f32 sums[merged_columns] = {};

  INGOT_INLINE void add(const PartialResult& other, f32 factor) {
    if (other.total == 0) return;  // It saw no key, and may not have written its sums.
    const f32 top = fmaxf(peak, other.peak);
    const f32 mine = weight_of(peak, reference_of(top), factor);
    const f32 theirs = weight_of(other.peak, reference_of(top), factor);
    peak = top;
    total = fmaf(total, mine, other.total * theirs);
#pragma unroll
    for (int i = 0; i < merged_columns; ++i) sums[i] = fmaf(sums[i], mine, other.sums[i] * theirs);
  }

  INGOT_INLINE PartialResult of_lane(int distance) const {
    PartialResult other{exchange(peak, distance), exchange(total, distance)};
#pragma unroll
    for (int i = 0; i < merged_columns; ++i) other.sums[i] = exchange(sums[i], distance);
    return other;
  }
};

template <class T, Form form>
INGOT_INLINE void merge_splits(const TiledArguments& arguments) {
  constexpr u32 vectors = form.value_features / merged_columns;
  const Problem& problem = arguments.problem;
  const int splits = arguments.splits;
  const u32 sharers = merge_sharers(splits);
  const u32 thread = blockIdx.x * merge_threads + threadIdx.x;
  const u32 row = thread / sharers / vectors;
  const int column = thread / sharers % vectors * merged_columns;
  const u32 queries = problem.queries;
  const u32 heads = problem.heads;
  const u32 batch = row / queries / heads;
  T* result = row_of<T>(problem.result, batch, row / queries % heads, row % queries) + column;
  const f32 factor = exponent_factor<form>(problem);
  begin_kernel();

  PartialResult merged;
  for (int first = thread % sharers; first < splits; first += sharers * merged_at_once) {
    Pack<f32, 2> statistics[merged_at_once];
    Pack<f32, merged_columns> sums[merged_at_once];
#pragma unroll
    for (int i = 0; i < merged_at_once; ++i) {
      const int split = first + i * sharers;
      const Whole exists{batch < problem.batch && split < splits};
      const i64 place = i64{row} * splits + split;
      statistics[i] = load<2, aligned>(arguments.statistics + 2 * place, exists);
      sums[i] = load<merged_columns, aligned>(arguments.sums + place * form.value_features + column, exists);
    }
#pragma unroll
    for (int i = 0; i < merged_at_once; ++i)
      merged.add({statistics[i][0], statistics[i][1], {sums[i][0], sums[i][1], sums[i][2], sums[i][3]}},
                 factor);
  }
  for (u32 distance = 1; distance < sharers; distance *= 2) merged.add(merged.of_lane(distance), factor);
#pragma unroll
  for (int i = 0; i < merged_columns; ++i) merged.sums[i] *= normaliser(problem, merged.total);
  store<aligned>(result, merged.sums, Whole{batch < problem.batch && thread % sharers == 0});
}

}  // namespace ingot::cuda::attention
