// The stable order of dense rows, or its beginning. Every type is first mapped to integer keys.
// Threads take whole rows, or share each of a few long ones; there is only one stable order either way.
#pragma once

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scattered.h"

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

constexpr i64 in_whole_lines(i64 bytes) { return (bytes + 127) / 128 * 128; }

// Least significant byte first, skipping bytes that all keys share. In each pass, each of `parts` counts its
// stretch of the row, and then moves it.
template <class Key>
class RadixSort {
 public:
  static i64 bytes_for(i64 length, i64 parts) {
    return parts * static_cast<i64>(sizeof(Part)) + in_whole_lines(length * sizeof(Key)) +
           in_whole_lines(2 * length * sizeof(Item<Key>));
  }

  RadixSort(rt::Call* call, char* memory, i64 length, i64 parts)
      : call_(call),
        length_(length),
        part_count_(parts),
        parts_(reinterpret_cast<Part*>(memory)),
        keys_(reinterpret_cast<Key*>(parts_ + parts)),
        items_(reinterpret_cast<Item<Key>*>(reinterpret_cast<char*>(keys_) +
                                            in_whole_lines(length * sizeof(Key)))) {}

  template <class T>
  bool run(const T* in, i64* out, i64 keep, bool descending) const {
    if (!make_keys(in, descending)) return false;
    const u32 varying = varying_digits();
    Item<Key>* from = nullptr;
    for (u32 digits = varying; digits != 0; digits &= digits - 1) {
      const int digit = __builtin_ctz(digits);
      Item<Key>* to = from == items_ ? items_ + length_ : items_;
      const auto pass_from = [&](auto get) {
        if (!count(digit, get)) return false;
        if (digits >> digit > 1)
          return move(digit, get, [to](i64 place, Item<Key> item) { to[place] = item; });
        return move(digit, get, [out, keep](i64 place, Item<Key> item) {
          if (place < keep) out[place] = item.position;
        });
      };
      const bool is_done = from == nullptr
                               ? pass_from([keys = keys_](i64 i) { return Item<Key>{keys[i], i}; })
                               : pass_from([from](i64 i) { return from[i]; });
      if (!is_done) return false;
      from = to;
    }
    return true;
  }

 private:
  struct alignas(64) Part {
    i64 places[256];
    Key differences;  // From its first key.
  };

  INGOT_INLINE static u8 digit_of(Key key, int digit) {
    return static_cast<u8>((key ^ ~last_key<Key>) >> 8 * digit);
  }
  INGOT_INLINE i64 start_of(i64 part) const {
    return part == 0 ? 0 : start_of_part(part, part_count_, length_);
  }

  template <class Work>
  bool in_parts(Work work) const {
    return for_each_item(call_, part_count_, 1, [work, this](i64 part, int /*worker*/) {
      work(parts_[part], start_of(part), start_of(part + 1));
    });
  }

  template <class T>
  bool make_keys(const T* in, bool descending) const {
    return in_parts([in, descending, keys = keys_](Part& part, i64 begin, i64 end) {
      fill_keys(in + begin, keys + begin, end - begin, descending);
      Vec<Key> differences = 0;
      for (i64 i = begin; i + lanes <= end; i += lanes) differences |= load(keys + i, Full{}) ^ keys[begin];
      differences |= load(keys + end - lanes, Full{}) ^ keys[begin];
      part.differences = __builtin_reduce_or(differences);
    });
  }

  // A bit for each, and at least one.
  u32 varying_digits() const {
    Key differences = 0;
    for (i64 part = 0; part < part_count_; ++part)
      differences |= parts_[part].differences | (keys_[start_of(part)] ^ keys_[0]);
    u32 digits = 0;
    for (u32 digit = 0; digit < sizeof(Key); ++digit)
      digits |= (static_cast<u8>(differences >> 8 * digit) != 0 ? 1U : 0U) << digit;
    return max(digits, 1U);
  }

  // Finds where each part's items with each value of the digit go.
  template <class Get>
  bool count(int digit, Get get) const {
    const bool is_counted = in_parts([digit, get](Part& part, i64 begin, i64 end) {
      __builtin_memset(part.places, 0, sizeof part.places);
      for (i64 i = begin; i < end; ++i) ++part.places[digit_of(get(i).key, digit)];
    });
    i64 total = 0;
    const auto accumulate = [&total](i64& place) { place = (total += place) - place; };
    if (part_count_ == 1) {
      for (i64& place : parts_->places) accumulate(place);
    } else {
      for (int value = 0; value < 256; ++value) {
        for (i64 part = 0; part < part_count_; ++part) accumulate(parts_[part].places[value]);
      }
    }
    return is_counted;
  }

  template <class Get, class Put>
  bool move(int digit, Get get, Put put) const {
    return in_parts([digit, get, put](Part& part, i64 begin, i64 end) {
      for (i64 i = begin; i < end; ++i) {
        const Item<Key> item = get(i);
        put(part.places[digit_of(item.key, digit)]++, item);
      }
    });
  }

  rt::Call* call_;
  i64 length_, part_count_;
  Part* parts_;
  Key* keys_;
  Item<Key>* items_;
};

}  // namespace sorting

// `out` is [rows, keep], with keep <= length.
template <class T>
struct RowSort {
  const T* in;
  i64* out;
  i64 rows, length, keep;
  bool is_descending;
};

namespace sorting {

constexpr i64 elements_for_each_selected = 24;  // From here on a heap beats a sort.

template <class T>
static bool sort_whole_rows(rt::Call* call, const RowSort<T>& job) {
  using Key = KeyOf<T>;
  const bool is_selection = job.keep * elements_for_each_selected <= job.length;
  const bool is_radix = !is_selection && job.length * static_cast<i64>(sizeof(Key)) > 64L * lanes;
  const i64 grain = (is_selection ? 8192 : 1024) / job.length + 1;
  const i64 bytes_each =
      is_radix ? RadixSort<Key>::bytes_for(job.length, 1) : in_whole_lines(job.length * sizeof(Key));
  char* scratch = rt::scratch(call, (job.rows > grain ? call->threads : 1) * bytes_each);
  return scratch != nullptr && for_each_item(call, job.rows, grain, [=](i64 row, int worker) {
           char* memory = scratch + worker * bytes_each;
           const T* in = job.in + row * job.length;
           i64* out = job.out + row * job.keep;
           if (is_radix) {
             RadixSort<Key>(call, memory, job.length, 1).run(in, out, job.keep, job.is_descending);
             return;
           }
           auto* keys = reinterpret_cast<Key*>(memory);
           fill_keys(in, keys, job.length, job.is_descending);
           (is_selection ? select_by_heap<Key> : sort_by_counting<Key>)(keys, out, job.length, job.keep);
         });
}

template <class T>
static bool sort_shared_rows(rt::Call* call, const RowSort<T>& job, i64 parts) {
  char* scratch = rt::scratch(call, RadixSort<KeyOf<T>>::bytes_for(job.length, parts));
  if (scratch == nullptr) return false;
  const RadixSort<KeyOf<T>> sort(call, scratch, job.length, parts);
  for (i64 row = 0; row < job.rows; ++row) {
    if (!sort.run(job.in + row * job.length, job.out + row * job.keep, job.keep, job.is_descending))
      return false;
  }
  return true;
}

// Each part of a row puts forward its own first `keep`, and the row's are chosen among those.
template <class T>
static bool select_from_shared_rows(rt::Call* call, const RowSort<T>& job, i64 parts) {
  using Key = KeyOf<T>;
  const i64 finalists = parts * job.keep;
  const i64 position_bytes = in_whole_lines(job.rows * finalists * sizeof(i64));
  const i64 finalist_bytes = in_whole_lines(finalists * sizeof(Key));
  const i64 key_bytes =
      in_whole_lines((job.length - start_of_part(parts - 1, parts, job.length)) * sizeof(Key));
  char* scratch = rt::scratch(call, position_bytes + job.rows * finalist_bytes + call->threads * key_bytes);
  if (scratch == nullptr) return false;
  auto* positions = reinterpret_cast<i64*>(scratch);
  const auto finalist_keys = [=](i64 row) {
    return reinterpret_cast<Key*>(scratch + position_bytes + row * finalist_bytes);
  };

  const auto select_in_part = [=](i64 item, int worker) {
    const i64 row = item / parts, part = item % parts;
    const i64 begin = start_of_part(part, parts, job.length);
    const i64 length = start_of_part(part + 1, parts, job.length) - begin;
    Key* keys = finalist_keys(job.rows) + worker * key_bytes / sizeof(Key);
    i64* chosen = positions + item * job.keep;
    fill_keys(job.in + row * job.length + begin, keys, length, job.is_descending);
    select_by_heap(keys, chosen, length, job.keep);
    for (i64 i = 0; i < job.keep; ++i) {
      finalist_keys(row)[part * job.keep + i] = keys[chosen[i]];
      chosen[i] += begin;
    }
  };
  const auto select_in_row = [=](i64 row, int /*worker*/) {
    Key* keys = finalist_keys(row);
    for (i64 i = finalists; i % lanes != 0; ++i) keys[i] = last_key<Key>;
    i64* out = job.out + row * job.keep;
    select_by_heap(keys, out, finalists, job.keep);
    for (i64 i = 0; i < job.keep; ++i) out[i] = positions[row * finalists + out[i]];
  };
  return for_each_item(call, job.rows * parts, 1, select_in_part) &&
         for_each_item(call, job.rows, 1, select_in_row);
}

}  // namespace sorting

template <class T>
static bool argsort(rt::Call* call, const RowSort<T>& job) {
  using namespace sorting;
  if (job.rows == 0 || job.keep == 0) return true;
  if (job.keep * elements_for_each_selected <= job.length) {
    // A part must be long enough that few of its elements enter the heap.
    const i64 parts = min(call->threads / job.rows, job.length / max<i64>(32768, 128 * job.keep));
    if (parts > 1) return select_from_shared_rows(call, job, parts);
  } else if (const i64 parts = min<i64>(call->threads, job.length / 8192); parts >= 2 * job.rows) {
    return sort_shared_rows(call, job, parts);
  }
  return sort_whole_rows(call, job);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
