// The stable order of dense rows, or its beginning: blocks sort runs, which are then merged in pairs.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/shared.h"

namespace ingot::cuda {

// Keys ascend with the values. NaN is the largest, and the two zeros are equal.
template <class T>
INGOT_INLINE u64 sort_key(T x) {
  constexpr u64 middle = u64{1} << 63;
  if constexpr (is_real<T>) {
    const u64 magnitude = bit_cast<u64>(abs(static_cast<f64>(x)));
    return x != x ? ~u64{0} : (x < 0 ? middle - magnitude : middle + magnitude);
  } else {
    return static_cast<u64>(x) ^ (is_signed<T> ? middle : 0);
  }
}

INGOT_INLINE void put_sorted(const Sort& sort, i64 row, i64 run_start, i64 place, SortItem item) {
  if (place >= sort.keep) return;
  if (sort.to == nullptr) {
    sort.positions[row * sort.keep + place] = item.position;
  } else {
    sort.to[row * sort.length + run_start + place] = item;
  }
}

// A bitonic network in shared memory. Equal keys are ordered by position.
template <class T>
INGOT_INLINE void sort_runs(const Sort& sort) {
  begin_kernel();
  const int run = sort.run;
  u64* keys = shared_memory<u64>();
  u32* places = reinterpret_cast<u32*>(keys + run);
  const i64 runs = (sort.length + run - 1) / run;
  const i64 row = blockIdx.x / runs;
  const i64 start = blockIdx.x % runs * run;
  const T* in = static_cast<const T*>(sort.from) + row * sort.length + start;
  for (int i = threadIdx.x; i < run; i += blockDim.x) {
    keys[i] = start + i < sort.length ? sort_key(read(in + i)) ^ -sort.is_descending : ~u64{0};
    places[i] = i;
  }
  for (int size = 2; size <= run; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      if (2 * threadIdx.x >= run) continue;
      const int a = 2 * threadIdx.x - (threadIdx.x & distance - 1);
      const int b = a + distance;
      const u64 key_a = keys[a], key_b = keys[b];
      const u32 place_a = places[a], place_b = places[b];
      const bool is_ordered = key_a < key_b || (key_a == key_b && place_a < place_b);
      if (is_ordered == ((a & size) == 0)) continue;
      keys[a] = key_b, keys[b] = key_a;
      places[a] = place_b, places[b] = place_a;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < run && start + i < sort.length; i += blockDim.x) {
    put_sorted(sort, row, start, i, {keys[i], start + places[i]});
  }
}

// Each thread places one item, by counting those of the neighbouring run that go before it.
INGOT_INLINE void merge_runs(const Sort& sort) {
  begin_kernel();
  const i64 runs = (sort.length + sort.run - 1) / sort.run;
  const i64 stored = min(sort.keep, sort.run);
  const i64 thread = static_cast<i64>(blockIdx.x) * blockDim.x + threadIdx.x;
  const i64 place = thread % stored;
  const i64 run = thread / stored % runs;
  const i64 row = thread / stored / runs;
  if (row >= sort.rows || run * sort.run + place >= sort.length) return;
  const SortItem* items = static_cast<const SortItem*>(sort.from) + row * sort.length;
  const SortItem mine = items[run * sort.run + place];
  const i64 other_start = (run ^ 1) * sort.run;
  i64 low = 0;
  for (i64 high = min(stored, sort.length - other_start); low < high;) {
    const i64 middle = (low + high) / 2;
    const u64 key = items[other_start + middle].key;
    if (key < mine.key || (key == mine.key && run % 2 == 1)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  put_sorted(sort, row, run / 2 * 2 * sort.run, place + low, mine);
}

}  // namespace ingot::cuda
