// Running sums, products and extremes along dense rows.
//
// A long row is folded in chunks, each from its own start, so threads can share it. Chunks depend only on the
// row's length, and so results do not depend on the number of threads.
#pragma once

#include "kernels/cpu/parallel.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace scanning {

template <class Reducer>
constexpr bool is_extreme = __is_same(Reducer, Min) || __is_same(Reducer, Max);

// As in eager, float32 accumulates in float64.
template <class Reducer, class T>
using Total = __type_pack_element<__is_same(Value<T>, f32) && !is_extreme<Reducer>, Value<T>, f64>;

// Each lane becomes the fold of the lanes up to it.
template <class Reducer, int distance = 1, class T>
INGOT_INLINE Vec<T> prefixes(Vec<T> x, Vec<T> neutral) {
  if constexpr (distance == lanes) {
    return x;
  } else {
#define INGOT_EARLIER(lane) ((lane) < distance ? lanes : (lane) - distance)
    const Vec<T> earlier = __builtin_shufflevector(x, neutral, INGOT_LANES(INGOT_EARLIER));
#undef INGOT_EARLIER
    return prefixes<Reducer, 2 * distance>(Reducer::combine(earlier, x), neutral);
  }
}

// Regrouping is harmless only where the total is exact, or a sum that is wider than the result.
template <class Reducer, class T>
constexpr bool can_regroup =
    !is_real<Value<T>> || is_extreme<Reducer> || (__is_same(Reducer, Sum) && !__is_same(T, f64));

// A value that changes no prefix of the row.
template <class Reducer, class T>
INGOT_INLINE Total<Reducer, T> neutral_for(const T* row) {
  if constexpr (__is_same(Reducer, Sum)) return static_cast<Total<Reducer, T>>(-0.0);
  if constexpr (__is_same(Reducer, Product)) return 1;
  return read(row);
}

// Returns the chunk's own total. With `writes`, the results are its running totals after `prefix`.
template <class Reducer, bool writes, class T>
INGOT_INLINE Total<Reducer, T> fold_chunk(const T* in, T* out, i64 length, Total<Reducer, T> prefix) {
  Total<Reducer, T> total = neutral_for<Reducer>(in);
  i64 i = 0;
  if constexpr (can_regroup<Reducer, T> && !__is_same(T, bool)) {
    const Vec<Total<Reducer, T>> neutral = total;
    Vec<Total<Reducer, T>> before = neutral;
    for (; i + lanes <= length; i += lanes) {
      const Vec<Total<Reducer, T>> folds =
          prefixes<Reducer>(convert<Total<Reducer, T>>(load(in + i, Full{})), neutral);
      const Vec<Total<Reducer, T>> results = Reducer::combine(Reducer::combine(splat(prefix), before), folds);
      if constexpr (writes) store(out + i, convert<Value<T>>(results), Full{});
      before = Reducer::combine(before, splat(folds[lanes - 1]));
    }
    total = before[0];
  }
  for (; i < length; ++i) {
    total = Reducer::combine(total, static_cast<Total<Reducer, T>>(read(in + i)));
    if constexpr (writes) write(out + i, static_cast<Value<T>>(Reducer::combine(prefix, total)));
  }
  return total;
}

// Where each step must wait for the one before it, several rows keep the processor busy.
template <class Reducer, int rows, class T>
INGOT_INLINE void fold_side_by_side(const T* in, T* out, i64 length) {
  Total<Reducer, T> totals[rows];
  for (int row = 0; row < rows; ++row) totals[row] = neutral_for<Reducer>(in + row * length);
  for (i64 i = 0; i < length; ++i) {
    for (int row = 0; row < rows; ++row)
      totals[row] =
          Reducer::combine(totals[row], static_cast<Total<Reducer, T>>(read(in + row * length + i)));
    for (int row = 0; row < rows; ++row) write(out + row * length + i, static_cast<Value<T>>(totals[row]));
  }
}

}  // namespace scanning

template <class T>
struct RowScan {
  const T* in;
  T* out;
  i64 rows, length;
};

template <class Reducer, class T>
static bool scan(rt::Call* call, const RowScan<T>& job) {
  using Total = scanning::Total<Reducer, T>;
  if (job.rows == 0 || job.length == 0) return true;
  constexpr i64 elements_worth_a_thread = 8192;
  if (job.length < lanes) {
    return for_each_item(call, job.rows, elements_worth_a_thread / job.length, [=](i64 row, int /*worker*/) {
      const T* in = job.in + row * job.length;
      scanning::fold_chunk<Reducer, true>(in, job.out + row * job.length, job.length % lanes,
                                          scanning::neutral_for<Reducer>(in));
    });
  }
  if constexpr (!scanning::can_regroup<Reducer, T>) {
    constexpr int group = 3;  // More crowd one set of the cache where rows are a power of two apart.
    const auto scan_group = [=](i64 item, int /*worker*/) {
      const i64 first = item * group * job.length;
      if ((item + 1) * group <= job.rows)
        return scanning::fold_side_by_side<Reducer, group>(job.in + first, job.out + first, job.length);
      for (i64 start = first; start < job.rows * job.length; start += job.length)
        scanning::fold_side_by_side<Reducer, 1>(job.in + start, job.out + start, job.length);
    };
    if (job.rows >= i64{group} * call->threads) {
      return for_each_item(call, (job.rows - 1) / group + 1,
                           elements_worth_a_thread / (group * job.length) + 1, scan_group);
    }
  }
  const i64 chunk = scanning::can_regroup<Reducer, T> ? elements_worth_a_thread : job.length;
  const i64 chunks = (job.length - 1) / chunk + 1;
  // Sharing a row takes a second pass over it.
  const i64 parts = call->threads < 3 * job.rows || chunks < 4 ? 1 : min<i64>(call->threads, chunks);
  auto* totals =
      parts == 1
          ? nullptr
          : reinterpret_cast<Total*>(rt::scratch(call, job.rows * chunks * static_cast<i64>(sizeof(Total))));

  const auto total_chunk = [=](i64 item, int /*worker*/) {
    const i64 first = item % chunks * chunk;
    const T* in = job.in + item / chunks * job.length + first;
    totals[item] = scanning::fold_chunk<Reducer, false, T>(in, nullptr, min(chunk, job.length - first), {});
  };
  if (parts > 1 && (totals == nullptr || !for_each_item(call, job.rows * chunks, 1, total_chunk)))
    return false;

  const auto scan_part = [=](i64 item, int /*worker*/) {
    i64 row = item, begin = 0, end = chunks;
    if (parts > 1)
      row = item / parts, begin = item % parts * chunks / parts, end = (item % parts + 1) * chunks / parts;
    const T* in = job.in + row * job.length;
    Total prefix = scanning::neutral_for<Reducer>(in);
    for (i64 i = 0; i < begin; ++i) prefix = Reducer::combine(prefix, totals[row * chunks + i]);
    for (i64 first = begin * chunk; first < end * chunk; first += chunk) {
      T* out = job.out + row * job.length + first;
      prefix = Reducer::combine(prefix, scanning::fold_chunk<Reducer, true>(
                                            in + first, out, min(chunk, job.length - first), prefix));
    }
  };
  return for_each_item(call, job.rows * parts, elements_worth_a_thread / job.length + 1, scan_part);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
