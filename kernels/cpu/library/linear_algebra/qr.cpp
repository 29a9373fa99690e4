// QR, and products with its Q.
#include "kernels/cpu/library/linear_algebra/reflections.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

using namespace matrices;

template <class T>
Matrix<T> take_copy(Team& team, const T* from, i64 rows, i64 length) {
  const Matrix<T> x = take_zeros<T>(team, rows, length);
  for (i64 row = 0; row < rows; ++row) copy_floats(from + row * length, length, x[row]);
  return x;
}

}  // namespace

template <class T>
bool householder_factor(rt::Call* call, const Householder<T>& problem) {
  constexpr i64 panel = 32;
  const auto [count, vectors, length, in, factors, scales] = problem;
  const i64 steps = lesser(vectors, length);
  const i64 bytes = bytes_for_rows(vectors, length) + Reflectors<T>::bytes_for(steps, length);
  return for_each_matrix(call, {count, vectors, length, bytes}, [&](i64 index, Team& team) {
    const Matrix<T> x = take_copy(team, in + index * vectors * length, vectors, length);
    const Matrix<T> out{factors + index * vectors * length, length};
    const Reflectors<T> q(team, steps, length, 0);
    for (i64 first = 0; first < steps; first += panel) {
      const Range some = clipped(first, panel, steps);
      for (i64 k = first; k < some.end; ++k) {
        const T head = q.make(k, x[k]);
        q.apply(k, x, {k + 1, some.end});
        copy_floats(x[k], k, out[k]), copy_floats(q.vectors[k] + k, length - k, out[k] + k);
        out(k, k) = head;
      }
      q.apply(team, some, false, x, {some.end, vectors});
    }
    for (i64 row = steps; row < vectors; ++row) copy_floats(x[row], length, out[row]);
    copy_floats(q.scales, steps, scales + index * steps);
  });
}

template <class T>
bool reflect(rt::Call* call, const Reflections<T>& problem) {
  const auto [count, steps, vectors, length, factors, scales, in, out, is_transposed] = problem;
  const i64 bytes = bytes_for_rows(vectors, length) + Reflectors<T>::bytes_for(steps, length);
  return for_each_matrix(call, {count, vectors, length, bytes}, [&](i64 index, Team& team) {
    const Matrix<T> x = take_copy(team, in + index * vectors * length, vectors, length);
    const Reflectors<T> q(team, steps, length, 0);
    for (i64 k = 0; k < steps; ++k) {
      copy_floats(factors + (index * steps + k) * length + k, length - k, q.vectors[k] + k);
      q.vectors(k, k) = 1;
    }
    copy_floats(scales + index * steps, steps, q.scales);
    q.apply(team, {0, steps}, !is_transposed, x, {0, vectors});
    for (i64 row = 0; row < vectors; ++row)
      copy_floats(x[row], length, out + (index * vectors + row) * length);
  });
}

template bool householder_factor(rt::Call*, const Householder<f32>&);
template bool householder_factor(rt::Call*, const Householder<f64>&);
template bool reflect(rt::Call*, const Reflections<f32>&);
template bool reflect(rt::Call*, const Reflections<f64>&);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
