// Reflections and rotations. The rows of these matrices are the columns of the model's.
#pragma once

#include "kernels/cuda/matrices/crew.h"
#include "kernels/jacobi_limits.h"

namespace ingot::cuda {

// The reflection's vector is 1 at `k`, and after it `vector`. A row stays with one warp from step to step.
template <class Crew, class T, class Index>
INGOT_INLINE void reflect_rows(const Crew& crew, Index first_row, const T* vector, Index k, T scale) {
  const auto part = [&](Index column) { return column == k ? T{1} : vector[column]; };
  for (Index row = first_row + crew.member() / warp_size; row < crew.rows(); row += crew.size() / warp_size) {
    T dot = 0;
#pragma unroll 4
    for (Index column = k + lane_index(); column < crew.columns(); column += warp_size)
      dot = fma(part(column), crew.at(row, column), dot);
    const T change = scale * sum_within(dot, warp_size);
#pragma unroll 4
    for (Index column = k + lane_index(); column < crew.columns(); column += warp_size)
      crew.at(row, column) = fma(-change, part(column), crew.at(row, column));
  }
  __syncwarp();
}

// QR in LAPACK's form. It notes the scales.
template <class Crew>
INGOT_INLINE void householder_factor(Crew& crew) {
  using T = typename Crew::Element;
  using Index = typename Crew::Index;
  T* scales = crew.template part_of<T>(crew.problem().notes, crew.steps());
  for (Index k = 0; k < crew.steps(); ++k) {
    T* vector = &crew.at(k, 0);
    const typename Crew::Range below{k + 1, crew.columns()};
    const T largest = Crew::template reduce<Max>(below, T{0}, [&](Index i) { return abs(vector[i]); });
    // In this unit the squares stay in range, and subnormal numbers keep their digits.
    const T unit = max(largest, abs(vector[k])), first = vector[k] / unit;
    const T squares = Crew::template reduce<Sum>(
        below, T{0}, [&](Index i) { return vector[i] / unit * (vector[i] / unit); });
    const T head = -::copysign(::sqrt(fma(first, first, squares)), first);
    const T scale = largest == 0 ? 0 : (head - first) / head;
    crew.synchronise();
    if (crew.member() == 0) scales[k] = scale;
    if (largest != 0)
      crew.each({k, below.end},
                [&](Index i) { vector[i] = i == k ? head * unit : vector[i] / unit / (first - head); });
    crew.synchronise();
    reflect_rows(crew, k + 1, vector, k, scale);
    crew.synchronise();
  }
}

// Multiplies each row by Q, or by its transpose. The factors have a row for each step.
template <bool is_transposed, class Crew>
INGOT_INLINE void reflect(Crew& crew) {
  using T = typename Crew::Element;
  using Index = typename Crew::Index;
  const T* factors =
      crew.template part_of<const T>(crew.problem().factors, i64{crew.steps()} * crew.columns());
  const T* scales = crew.template part_of<const T>(crew.problem().scales, crew.steps());
  for (Index step = 0; step < crew.steps(); ++step) {
    const Index k = is_transposed ? step : crew.steps() - 1 - step;
    reflect_rows(crew, Index{0}, factors + k * crew.columns(), k, scales[k]);
  }
}

// Loads several before it visits any.
template <class Index, class Visit>
INGOT_INLINE void each_pair(const f64* upper, const f64* lower, Index first, Index end, int step,
                            const Visit& visit) {
  constexpr int at_once = 4;
#pragma unroll 1
  for (; first + (at_once - 1) * step < end; first += at_once * step) {
    f64 x[at_once], y[at_once];
#pragma unroll
    for (int i = 0; i < at_once; ++i) x[i] = upper[first + i * step], y[i] = lower[first + i * step];
#pragma unroll
    for (int i = 0; i < at_once; ++i) visit(first + i * step, x[i], y[i]);
  }
#pragma unroll 1
  for (; first < end; first += step) visit(first, upper[first], lower[first]);
}

// Makes two rows orthogonal in their first `steps` columns, and says whether they were not. All lanes come
// here.
template <class Crew, class Index>
INGOT_INLINE bool rotate(const Crew& crew, Index first, Index second, bool is_pair) {
  const auto width = static_cast<int>(crew.problem().width);
  const Index lane = lane_index() & width - 1, deciding = is_pair ? crew.steps() : 0;
  f64 a = 0, b = 0, overlap = 0;
  f64 *const upper = &crew.at(first, 0), *const lower = &crew.at(second, 0);
  each_pair(upper, lower, lane, deciding, width,
            [&](Index, f64 x, f64 y) { a = fma(x, x, a), b = fma(y, y, b), overlap = fma(x, y, overlap); });
  a = sum_within(a, width), b = sum_within(b, width), overlap = sum_within(overlap, width);
  const f64 noise = jacobi_noise * jacobi_noise * a * b * static_cast<f64>(deciding);
  if (!(overlap * overlap > noise && min(a, b) > jacobi_least_square)) return false;
  const f64 gap = b - a,
            tangent = 2 * overlap / (gap + ::copysign(::sqrt(fma(gap, gap, 4 * overlap * overlap)), gap));
  const f64 cosine = ::rsqrt(fma(tangent, tangent, 1.0)), sine = cosine * tangent;
  each_pair(upper, lower, lane, crew.columns(), width, [&](Index column, f64 x, f64 y) {
    upper[column] = fma(cosine, x, -sine * y), lower[column] = fma(cosine, y, sine * x);
  });
  return true;
}

// One-sided Jacobi. Each round pairs all rows at once, as in a round-robin tournament.
template <class Crew>
INGOT_INLINE void orthogonalise(Crew& crew) {
  using Index = typename Crew::Index;
  const Index pairs = (crew.rows() + 1) / 2, rounds = 2 * pairs - 1;
  const auto width = static_cast<u32>(crew.problem().width);
  const Index own = crew.spread_member() / width, at_once = crew.size() / width;
  bool has_turned = true;
  for (int sweep = 0; sweep < jacobi_sweeps && has_turned; ++sweep) {
    has_turned = false;
    for (Index round = 0; round < rounds; ++round) {
      for (Index pair = own; pair - own < pairs; pair += at_once) {
        const Index first = round + pair - (round + pair < rounds ? 0 : rounds);
        const Index second = pair == 0 ? rounds : round - pair + (round < pair ? rounds : 0);
        has_turned |= rotate(crew, first, second, pair < pairs && second < crew.rows());
      }
      crew.synchronise();
    }
    has_turned = crew.any(has_turned);
  }
}

}  // namespace ingot::cuda
