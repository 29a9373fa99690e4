// Householder's reflections, of rows that are padded with zeros to whole vectors.
#pragma once

#include "kernels/cpu/library/linear_algebra/team.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace matrices {

// An odd number of vectors spreads the rows over a cache's sets.
constexpr i64 padded(i64 length) { return round_up(length, lanes) | lanes; }
constexpr i64 bytes_for_rows(i64 rows, i64 length) { return Team::bytes_for(rows * padded(length)); }
constexpr i64 vector_with(i64 element) { return element / lanes * lanes; }

template <class T>
Matrix<T> take_zeros(Team& team, i64 rows, i64 length) {
  const Matrix<T> x{team.take<T>(rows * padded(length)), padded(length)};
  for (i64 i = 0; i < rows * x.stride; i += lanes) store_all(x.data + i, Vec<T>{});
  return x;
}

// Reflection k is x -> x - scales[k] * (x . v) * v, where v is row k. That is zero before element k +
// `shift`, and 1 there.
template <class T>
struct Reflectors {
  Matrix<T> vectors;
  T* scales;
  i64 length, shift;

  static constexpr i64 bytes_for(i64 count, i64 length) {
    return bytes_for_rows(count, length) + Team::bytes_for(count);
  }
  Reflectors(Team& team, i64 count, i64 elements, i64 first)
      : vectors(take_zeros<T>(team, count, elements)),
        scales(team.take<T>(count)),
        length(elements),
        shift(first) {}

  // Makes the one that clears `x` after that element, and gives what the element becomes.
  T make(i64 k, const T* x) const {
    const i64 at = k + shift;
    const auto after = [&](i64 i) { return select(truth(lane_index() > at - i), load_all(x + i), Vec<T>{}); };
    Vec<T> largest = 0, squares = 0;
    for (i64 i = vector_with(at); i < length; i += lanes) largest = max(largest, abs(after(i)));
    // In these units no square leaves the range, and subnormal numbers have all their digits.
    const T rest = fold<Max>(largest), unit = rest == 0 ? 1 : max(rest, abs(x[at])), first = x[at] / unit;
    for (i64 i = vector_with(at); i < length; i += lanes) squares += after(i) / unit * (after(i) / unit);
    const T head =
        rest == 0 ? first : -__builtin_elementwise_copysign(sqrt(fold<Sum>(squares) + first * first), first);
    const T divisor = rest == 0 ? 1 : first - head;
    scales[k] = rest == 0 ? 0 : -divisor / head;
    for (i64 i = vector_with(at); i < length; i += lanes)
      store_all(vectors[k] + i,
                select(truth(lane_index() == at - i), splat(T{1}), after(i) / unit / divisor));
    return head * unit;
  }

  void apply(i64 k, Matrix<T> x, Range rows) const {
    constexpr int at_once = 4;
    i64 row = rows.begin;
    for (; row + at_once <= rows.end; row += at_once) apply_to<at_once>(k, x.from(row, 0));
    for (; row < rows.end; ++row) apply_to<1>(k, x.from(row, 0));
  }

  // A few rows stay in the cache while all the steps pass. With `is_backward` the last step is first.
  void apply(const Team& team, Range steps, bool is_backward, Matrix<T> x, Range rows) const {
    constexpr i64 band = 8;
    team.each(ceil_div(rows.size(), band), 4 * band * steps.size() * (length - steps.begin + lanes),
              [&](i64 part) {
                if (steps.size() > lanes && !team.goes_on()) return;
                for (i64 i = 0; i < steps.size(); ++i)
                  apply(is_backward ? steps.end - 1 - i : steps.begin + i, x,
                        clipped(rows.begin + part * band, band, rows.end));
              });
  }

  // The first columns of the product of all `count`, as rows.
  Matrix<T> product(Team& team, i64 count, i64 columns) const {
    constexpr i64 band = 8;
    const Matrix<T> x = take_zeros<T>(team, columns, length);
    for (i64 i = 0; i < columns; ++i) x(i, i) = 1;
    team.each(ceil_div(columns, band), 2 * band * count * length, [&](i64 part) {
      const Range rows = clipped(part * band, band, columns);
      for (i64 k = team.goes_on() ? lesser(count, rows.end) : 0; k-- > 0;) apply(k, x, rows);
    });
    return x;
  }

 private:
  template <int rows>
  void apply_to(i64 k, Matrix<T> x) const {
    const T* const v = vectors[k];
    const i64 first = vector_with(k + shift), end = length;
    Vec<T> dots[rows] = {};
    for (i64 i = first; i < end; i += lanes) {
      for (int row = 0; row < rows; ++row) dots[row] = fma(load_all(x[row] + i), load_all(v + i), dots[row]);
    }
    for (Vec<T>& dot : dots) dot = -scales[k] * fold<Sum>(dot);
    for (i64 i = first; i < end; i += lanes) {
      const Vec<T> part = load_all(v + i);
      for (int row = 0; row < rows; ++row) store_all(x[row] + i, fma(dots[row], part, load_all(x[row] + i)));
    }
  }
};

}  // namespace matrices
}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
