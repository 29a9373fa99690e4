// Reflections of large matrices, up to 32 at a time: two passes over a row apply them all.
#pragma once

#include "kernels/cuda/matrices/orthogonal.h"
#include "kernels/cuda/matrices/panels.h"

namespace ingot::cuda {

// Lane i gets the product of the `vectors`' row i with `row`.
template <class Vectors, class T>
INGOT_INLINE T dots_with(const Vectors& vectors, const T* row) {
  T dots[widest_panel] = {};
#pragma unroll 2
  for (i32 column = lane_index(); column < vectors.columns(); column += warp_size) {
    const T element = row[column];
    each_step(vectors.rows(), [&](int i) { dots[i] = fma(vectors.at(i, column), element, dots[i]); });
  }
  // Each round hands the other lane half of the sums that are left.
#pragma unroll
  for (int half = widest_panel / 2; half > 0; half /= 2) {
    const bool keeps_upper = (lane_index() & half) != 0;
#pragma unroll
    for (int i = 0; i < widest_panel / 2; ++i) {
      if (i < half)
        dots[i] =
            (keeps_upper ? dots[i + half] : dots[i]) + exchange(keeps_upper ? dots[i] : dots[i + half], half);
    }
  }
  return dots[0];
}

// Reflects the rows from `first_row` on, from column `k`, in each of the `vectors` in turn. Lane i has the
// scale of vector i. A row stays with one warp.
template <class Crew, class Vectors, class T>
INGOT_INLINE void reflect_in_all(const Crew& crew, i64 first_row, i64 k, const Vectors& vectors, T scale) {
  __shared__ T overlaps[widest_panel][widest_panel];
  for (i32 i = warp_index(); i < vectors.rows(); i += warp_count())
    overlaps[i][lane_index()] = dots_with(vectors, &vectors.at(i, 0));
  __syncthreads();
  for (i64 row = first_row + crew.spread_member() / warp_size; row < crew.rows();
       row += crew.size() / warp_size) {
    T* const elements = &crew.at(row, k);
    T dot = dots_with(vectors, elements), changes[widest_panel];
    each_step(vectors.rows(), [&](int i) {
      changes[i] = from_lane(scale * dot, i);
      dot = fma(-changes[i], overlaps[i][lane_index()], dot);
    });
#pragma unroll 2
    for (i32 column = lane_index(); column < vectors.columns(); column += warp_size) {
      T element = elements[column];
      each_step(vectors.rows(), [&](int i) { element = fma(-changes[i], vectors.at(i, column), element); });
      elements[column] = element;
    }
  }
}

// Element `column` of the vector of step `step`, whose 0s and 1 are not stored.
template <class T>
INGOT_INLINE T vector_part(i32 step, i32 column, T stored) {
  return column < step ? 0 : column == step ? 1 : stored;
}

// Each block factorises the panel for itself.
template <class Crew>
INGOT_INLINE void householder_factor_by_panels(Crew& crew) {
  using T = typename Crew::Element;
  const i64 capacity = crew.problem().shared_elements;
  if (capacity / (crew.columns() | 1) < narrowest_panel) return householder_factor(crew);
  T* scales = crew.template part_of<T>(crew.problem().notes, crew.steps());
  __shared__ T own_scales[widest_panel];
  for (i64 k = 0, width = 0; k < crew.steps(); k += width) {
    width = min(min<i64>(widest_panel, crew.steps() - k), capacity / ((crew.columns() - k) | 1));
    auto panel = hold<T>(
        width, crew.columns() - k, [&](i32 row, i32 column) { return crew.at(k + row, k + column); },
        own_scales);
    householder_factor(panel);
    crew.synchronise();
    if (crew.block() == 0 && threadIdx.x < width) scales[k + threadIdx.x] = own_scales[threadIdx.x];
    panel.each_element([&](i32 row, i32 column) {
      T& element = panel.at(row, column);
      if (crew.block() == 0) crew.at(k + row, k + column) = element;
      element = vector_part(row, column, element);
    });
    __syncthreads();
    reflect_in_all(crew, k + width, k, panel, lane_index() < width ? own_scales[lane_index()] : T{0});
    crew.synchronise();
  }
}

template <bool is_transposed, class Crew>
INGOT_INLINE void reflect_by_panels(Crew& crew) {
  using T = typename Crew::Element;
  const i64 widest = min<i64>(widest_panel, crew.problem().shared_elements / (crew.columns() | 1));
  if (widest < narrowest_panel) return reflect<is_transposed>(crew);
  const T* factors = crew.template part_of<const T>(crew.problem().factors, crew.steps() * crew.columns());
  const T* scales = crew.template part_of<const T>(crew.problem().scales, crew.steps());
  for (i64 done = 0; done < crew.steps(); done += widest) {
    const i32 width = min(widest, crew.steps() - done);
    const i64 k = is_transposed ? done : crew.steps() - done - width;
    const auto step_of = [&](i32 turn) { return is_transposed ? turn : width - 1 - turn; };
    auto panel = hold<T>(width, crew.columns() - k, [&](i32 turn, i32 column) {
      return vector_part(step_of(turn), column, factors[(k + step_of(turn)) * crew.columns() + k + column]);
    });
    reflect_in_all(crew, 0, k, panel, lane_index() < width ? scales[k + step_of(lane_index())] : T{0});
  }
}

}  // namespace ingot::cuda
