// The stable order of dense rows, or its beginning. Every type is first mapped to integer keys.
#pragma once

#include "kernels/cpu/vector.h"
#include "runtime/program.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace sorting {

template <class T>
using KeyOf = __type_pack_element<sizeof(T) == 8, i32, i64>;
template <class Key>
constexpr Key last_key = static_cast<Key>(~u64{0} >> (65 - 8 * sizeof(Key)));

// Keys ascend with the values. NaN is the largest, and the two zeros are equal.
template <class Key, class T>
INGOT_INLINE Vec<Key> keys_of(Vec<T> x) {
  if constexpr (is_real<T>) {
    const Vec<Key> magnitude = bit_cast<Key>(abs(x));
    return select(eq(x, x), select(lt(x, Vec<T>{}), -magnitude, magnitude), splat(last_key<Key>));
  } else if constexpr (__is_unsigned(T) && sizeof(T) == sizeof(Key)) {
    return bit_cast<Key>(x) ^ ~last_key<Key>;
  } else {
    return convert<Key>(x);
  }
}
template <class Key>
INGOT_INLINE Vec<Key> keys_of(Mask x) {
  return -x.bits;
}

// Pads the last vector with the last key.
template <class T, class Key>
INGOT_INLINE void fill_keys(const T* in, Key* keys, i64 length, bool descending) {
  const Key flip = descending ? -1 : 0;
  i64 i = 0;
  for (; i + lanes <= length; i += lanes) store(keys + i, keys_of<Key>(load(in + i, Full{})) ^ flip, Full{});
  if (i == length) return;
  const Tail tail{length - i};
  store(keys + i, select(live(tail), keys_of<Key>(load(in + i, tail)) ^ flip, splat(last_key<Key>)), Full{});
}

// For short rows: an element's place is the number of those that go before it.
template <class Key>
static void sort_by_counting(const Key* keys, i64* out, i64 length, i64 keep) {
  for (i64 first = 0; first < length; first += lanes) {
    const Vec<Key> mine = load(keys + first, Full{});
    Vec<Key> places = 0;
    i64 other = 0;
    for (; other < first; ++other) places -= keys[other] <= mine;
    for (; other < min(first + lanes, length); ++other) {
      const Vec<Key> is_earlier = static_cast<Key>(other - first) < convert<Key>(lane_index());
      places -= (keys[other] < mine) | ((keys[other] == mine) & is_earlier);
    }
    for (; other < length; ++other) places -= keys[other] < mine;
    const Mask is_kept = lt(places, splat(static_cast<Key>(keep)));
    scatter(out, convert<i64>(places), lane_index() + first, is_kept);
  }
}

// Puts `moved` at `parent` or below it, in a heap of positions whose top goes last.
template <class Key>
INGOT_INLINE void sift_down(const Key* keys, i64* heap, i64 size, i64 parent, i64 moved) {
  const auto precedes = [keys](i64 a, i64 b) { return keys[a] < keys[b] + (a < b ? __int128{1} : 0); };
  for (i64 child = 2 * parent + 1; child < size; parent = child, child = 2 * child + 1) {
    child += child + 1 < size && precedes(heap[child], heap[child + 1]);
    if (precedes(heap[child], moved)) break;
    heap[parent] = heap[child];
  }
  heap[parent] = moved;
}

// For the first few of many: most vectors hold nothing that beats the worst so far.
template <class Key>
static void select_by_heap(const Key* keys, i64* out, i64 length, i64 keep) {
  for (i64 i = keep - 1; i >= 0; --i) sift_down(keys, out, keep, i, i);
  Vec<Key> worst = keys[out[0]];
  for (i64 first = keep / lanes * lanes; first < length; first += lanes) {
    for (u32 bits = lane_bits(lt(load(keys + first, Full{}), worst)); bits != 0; bits &= bits - 1) {
      const i64 position = first + __builtin_ctz(bits);
      if (position < keep || keys[position] >= worst[0]) continue;
      sift_down(keys, out, keep, 0, position);
      worst = keys[out[0]];
    }
  }
  for (i64 size = keep - 1; size > 0; --size) {
    const i64 top = out[0];
    sift_down(keys, out, size, 0, out[size]);
    out[size] = top;
  }
}

template <class Key>
struct [[gnu::packed]] Item {
  Key key;
  i64 position;
};

// Least significant byte first, skipping bytes that all keys share. `items` holds twice `length`.
template <class Key>
static void sort_by_radix(const Key* keys, Item<Key>* items, i64* out, i64 length, i64 keep) {
  constexpr int digits = sizeof(Key);
  const auto digit_of = [](Key key, int digit) { return static_cast<u8>(key >> 8 * digit); };
  i64 starts[digits][256] = {};
  Item<Key>* from = items;
  Item<Key>* to = items + length;
  for (i64 i = 0; i < length; ++i) {
    const Key key = keys[i] ^ ~last_key<Key>;
    from[i] = {key, i};
    for (int digit = 0; digit < digits; ++digit) ++starts[digit][digit_of(key, digit)];
  }
  for (int digit = 0; digit < digits; ++digit) {
    if (starts[digit][digit_of(from[0].key, digit)] == length) continue;
    i64 total = 0;
    for (i64& start : starts[digit]) {
      const i64 count = start;
      start = total;
      total += count;
    }
    for (i64 i = 0; i < length; ++i) to[starts[digit][digit_of(from[i].key, digit)]++] = from[i];
    Item<Key>* const emptied = from;
    from = to;
    to = emptied;
  }
  for (i64 i = 0; i < keep; ++i) out[i] = from[i].position;
}

template <class T>
struct Problem {
  using Key = KeyOf<T>;
  const T* in;
  i64* out;
  i64 length, keep;
  bool descending;
  char* scratch;

  INGOT_INLINE bool is_selection() const { return keep * 24 <= length; }
  INGOT_INLINE bool is_short() const { return length * static_cast<i64>(sizeof(Key)) <= 64L * lanes; }
  INGOT_INLINE i64 key_bytes() const { return (length * sizeof(Key) + 127) / 128 * 128; }
  INGOT_INLINE i64 bytes_per_worker() const {
    return key_bytes() + (is_selection() ? 0 : (2 * length * sizeof(Item<Key>) + 127) / 128 * 128);
  }

  INGOT_INLINE void sort_row(i64 row, int worker) const {
    char* memory = scratch + worker * bytes_per_worker();
    auto* keys = reinterpret_cast<Key*>(memory);
    fill_keys(in + row * length, keys, length, descending);
    if (is_selection()) {
      select_by_heap(keys, out + row * keep, length, keep);
    } else if (is_short()) {
      sort_by_counting(keys, out + row * keep, length, keep);
    } else {
      sort_by_radix(keys, reinterpret_cast<Item<Key>*>(memory + key_bytes()), out + row * keep, length, keep);
    }
  }
};

}  // namespace sorting

template <class T>
struct RowSort {
  const T* in;
  i64* out;  // [rows, keep], with keep <= length.
  i64 rows, length, keep;
  bool is_descending;
};

template <class T>
static bool argsort(rt::Call* call, const RowSort<T>& job) {
  const auto [in, out, rows, length, keep, descending] = job;
  if (rows == 0 || keep == 0) return true;
  sorting::Problem<T> problem{in, out, length, keep, descending, nullptr};
  const i64 elements_worth_a_thread = problem.is_selection() ? 8192 : 1024;
  const i64 grain = elements_worth_a_thread / length + 1;
  const bool is_parallel = rows > grain;
  problem.scratch = rt::scratch(call, (is_parallel ? call->threads : 1) * problem.bytes_per_worker());
  if (problem.scratch == nullptr) return false;
  const rt::Task task = [](const void* closure, i64 begin, i64 end, int worker) {
    for (i64 row = begin; row < end; ++row)
      static_cast<const sorting::Problem<T>*>(closure)->sort_row(row, worker);
  };
  if (is_parallel) return rt::parallel_for(call, rows, grain, task, &problem);
  task(&problem, 0, rows, 0);
  return true;
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
