// Running sums, products and extremes along dense rows.
#pragma once

#include "kernels/cpu/vector.h"
#include "runtime/program.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace scanning {

// As in eager: float32 accumulates in float64, and 16-bit floats in float32.
template <class T>
using Total = __type_pack_element<__is_same(T, f32), Value<T>, f64>;

// Each lane becomes the sum of the lanes up to it.
template <int distance = 1, class T>
INGOT_INLINE Vec<T> prefix_sums(Vec<T> x) {
  if constexpr (distance == lanes) {
    return x;
  } else {
#define INGOT_EARLIER(lane) ((lane) < distance ? lanes : (lane) - distance)
    return prefix_sums<2 * distance>(x + __builtin_shufflevector(x, Vec<T>{}, INGOT_LANES(INGOT_EARLIER)));
#undef INGOT_EARLIER
  }
}

template <class Reducer, class T>
INGOT_INLINE void scan_row(const T* in, T* out, i64 length) {
  // Regrouping is harmless only where the total is exact or wider than the result.
  constexpr bool can_regroup = __is_same(Reducer, Sum) && !__is_same(T, f64) && !__is_same(T, bool);
  Total<T> total = read(in);
  write(out, read(in));
  i64 i = 1;
  if constexpr (can_regroup) {
    Vec<Total<T>> before = total;
    for (; i + lanes <= length; i += lanes) {
      const Vec<Total<T>> sums = prefix_sums(convert<Total<T>>(load(in + i, Full{})));
      store(out + i, convert<Value<T>>(before + sums), Full{});
      before += sums[lanes - 1];
    }
    total = before[0];
  }
  for (; i < length; ++i) {
    total = Reducer::combine(total, static_cast<Total<T>>(read(in + i)));
    write(out + i, static_cast<Value<T>>(total));
  }
}

template <class T>
struct Problem {
  const T* in;
  T* out;
  i64 length;
};

}  // namespace scanning

template <class T>
struct RowScan {
  const T* in;
  T* out;
  i64 rows, length;
};

template <class Reducer, class T>
static bool scan(rt::Call* call, const RowScan<T>& job) {
  const auto [in, out, rows, length] = job;
  if (rows == 0 || length == 0) return true;
  constexpr i64 elements_worth_a_thread = 8192;
  const scanning::Problem<T> problem{in, out, length};
  const rt::Task task = [](const void* closure, i64 begin, i64 end, int /*worker*/) {
    const auto p = *static_cast<const scanning::Problem<T>*>(closure);
    for (i64 row = begin; row < end; ++row) {
      scanning::scan_row<Reducer>(p.in + row * p.length, p.out + row * p.length, p.length);
    }
  };
  return rt::parallel_for(call, rows, elements_worth_a_thread / length + 1, task, &problem);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
