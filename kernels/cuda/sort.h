// The stable order of dense rows, or its beginning: blocks sort runs, which are then merged in pairs.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/shared.h"

namespace ingot::cuda {

template <class Key, class T>
INGOT_INLINE Key ordered_bits(T x) {
  constexpr Key middle = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (is_real<T>) {
    const Key magnitude = bit_cast<Key>(x) & ~middle;
    return x != x ? ~Key{0} : (x < 0 ? middle - magnitude : middle + magnitude);
  } else {
    return static_cast<Key>(x) ^ (is_signed<T> ? middle : 0);
  }
}

// Keys ascend with the values, and take 32 bits if the values do. NaN is the largest, and the two zeros are
// equal.
template <class T>
INGOT_INLINE auto sort_key(T x) {
  if constexpr (sizeof(T) == 8) {
    return ordered_bits<u64>(x);
  } else {
    return ordered_bits<u32>(x);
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

// A key and its place in a run, which orders equal keys. With a narrow key the two are one word.
template <class Key>
struct alignas(2 * sizeof(Key)) Entry {
  Key place, key;

  INGOT_INLINE bool operator<(Entry other) const {
    if constexpr (sizeof(Key) == 4) {
      return (u64{key} << 32 | place) < (u64{other.key} << 32 | other.place);
    } else {
      return key < other.key || (key == other.key && place < other.place);
    }
  }
};

// A bitonic network in shared memory.
template <class T>
INGOT_INLINE void sort_runs(const Sort& sort) {
  using Key = decltype(sort_key(read(static_cast<const T*>(nullptr))));
  begin_kernel();
  const int run = sort.run;
  auto* entries = shared_memory<Entry<Key>>();
  const i64 runs = (sort.length + run - 1) / run;
  const i64 row = blockIdx.x / runs;
  const i64 start = blockIdx.x % runs * run;
  const T* in = static_cast<const T*>(sort.from) + row * sort.length + start;
  const Key flip = -static_cast<Key>(sort.is_descending);
  for (u32 i = threadIdx.x; i < run; i += blockDim.x)
    entries[i] = {i, start + i < sort.length ? sort_key(read(in + i)) ^ flip : ~Key{0}};
  __syncthreads();
  for (int size = 2; size <= run; size *= 2) {
    for (int distance = size / 2; distance > 0; distance /= 2) {
      // Up to a distance of 32, a warp's pairs lie among its own 64 entries.
      distance >= 32 ? __syncthreads() : __syncwarp();
      if (2 * threadIdx.x >= run) continue;
      const int a = 2 * threadIdx.x - (threadIdx.x & distance - 1);
      const Entry<Key> low = entries[a], high = entries[a + distance];
      if ((low < high) != ((a & size) == 0)) entries[a] = high, entries[a + distance] = low;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < run && start + i < sort.length; i += blockDim.x)
    put_sorted(sort, row, start, i, {entries[i].key, start + static_cast<i64>(entries[i].place)});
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
