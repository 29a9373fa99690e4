// Large matrices, a panel of up to 32 columns at a time. A block holds the panel in shared memory, and the
// crew then passes over the rest of the matrix once for all its columns.
#pragma once

#include "kernels/cuda/matrices/triangles.h"

namespace ingot::cuda {

// Copies element(row, column) into shared memory, and gives this block as its crew.
template <class T, class Element>
INGOT_INLINE Crew<T, true> hold(i64 rows, i64 columns, const Element& element, void* notes = nullptr) {
  const Crew<T, true> panel(
      {.rows = rows, .columns = columns, .steps = min(rows, columns), .notes = notes, .stride = columns | 1},
      0);
  __syncthreads();
  panel.each_element([&](i32 row, i32 column) { panel.at(row, column) = element(row, column); });
  __syncthreads();
  return panel;
}

// Subtracts the product of left(row, k) and right(k, column) from target(row, column), in the order of k.
template <bool is_upper_half = false, class Crew, class Target, class Left, class Right>
INGOT_INLINE void subtract_product(const Crew& crew, i64 rows, i64 columns, int depth, const Target& target,
                                   const Left& left, const Right& right) {
  using T = typename Crew::Element;
  constexpr int side = 4, height = most_crew_threads / warp_size * side, width = warp_size * side;
  const auto lefts = reinterpret_cast<T(*)[widest_panel]>(shared_memory<T>());
  const auto rights = reinterpret_cast<T(*)[width]>(lefts + height);
  const i64 across = (columns + width - 1) / width, tiles = (rows + height - 1) / height * across;
  for (i64 tile = crew.block(); tile < tiles; tile += crew.blocks()) {
    const i64 top = tile / across * height, first = tile % across * width;
    if (is_upper_half && first + width <= top) continue;
    const i64 row = top + warp_index() * side, column = first + lane_index();
    const auto is_inside = [&](int i, int j) { return row + i < rows && column + j * warp_size < columns; };
    T sums[side][side], own_lefts[side], own_rights[2][side];
#pragma unroll
    for (int i = 0; i < side; ++i) {
      own_lefts[i] = row + i < rows && lane_index() < depth ? left(row + i, lane_index()) : 0;
#pragma unroll
      for (int j = 0; j < side; ++j) {
        sums[i][j] = is_inside(i, j) ? target(row + i, column + j * warp_size) : 0;
        const int k = 2 * warp_index() + i;
        if (i < 2)
          own_rights[i][j] =
              k < depth && column + j * warp_size < columns ? right(k, column + j * warp_size) : 0;
      }
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < side; ++i) {
      lefts[warp_index() * side + i][lane_index()] = -own_lefts[i];
#pragma unroll
      for (int k = 0; k < 2; ++k) rights[2 * warp_index() + k][lane_index() * side + i] = own_rights[k][i];
    }
    __syncthreads();
#pragma unroll 4
    for (int k = 0; k < depth; ++k) {
      struct alignas(16) Four {
        T at[side];
      };
      const Four factors = reinterpret_cast<const Four*>(rights[k])[lane_index()];
#pragma unroll
      for (int i = 0; i < side * side; ++i)
        sums[i / side][i % side] =
            fma(lefts[warp_index() * side + i / side][k], factors.at[i % side], sums[i / side][i % side]);
    }
#pragma unroll
    for (int i = 0; i < side * side; ++i) {
      if (is_inside(i / side, i % side))
        target(row + i / side, column + i % side * warp_size) = sums[i / side][i % side];
    }
  }
}

// Solves with the lower triangle(i, k), for one column that a thread holds. It reads all of a whole corner.
template <bool has_unit_diagonal, class T, class Triangle>
INGOT_INLINE void substitute(T (&column)[widest_panel], const Triangle& triangle) {
#pragma unroll
  for (int k = 0; k < widest_panel; ++k) {
    if (!has_unit_diagonal) column[k] /= triangle(k, k);
#pragma unroll
    for (int i = k + 1; i < widest_panel; ++i) column[i] = fma(-triangle(i, k), column[k], column[i]);
  }
}

// A square of `width`, which the identity makes whole.
template <class T, class Element>
INGOT_INLINE Crew<T, true> hold_corner(int width, const Element& element) {
  return hold<T>(widest_panel, widest_panel, [&](i32 row, i32 column) {
    return row < width && column < width ? element(row, column) : T(row == column);
  });
}

// One warp does it in registers, with a column in each lane.
template <class T>
INGOT_INLINE void cholesky_of_corner(const Crew<T, true>& corner) {
  if (warp_index() == 0) {
    T column[widest_panel];
#pragma unroll
    for (int i = 0; i < widest_panel; ++i) column[i] = corner.at(i, lane_index());
#pragma unroll
    for (int k = 0; k < widest_panel; ++k) {
      const T root = ::sqrt(from_lane(column[k], k));
      const T part = lane_index() <= k ? root : column[k] / root;
      corner.at(k, lane_index()) = part;
#pragma unroll
      for (int i = k + 1; i < widest_panel; ++i) column[i] = fma(-from_lane(part, i), part, column[i]);
    }
  }
  __syncthreads();
}

template <class Visit>
INGOT_INLINE void each_step(int width, const Visit& visit) {
#pragma unroll
  for (int i = 0; i < widest_panel; ++i) {
    if (i < width) visit(i);
  }
}

// Substitutes in each of the `columns` of target(i, column).
template <bool has_unit_diagonal, class Crew, class Target, class Triangle>
INGOT_INLINE void solve_rows(const Crew& crew, int width, i64 columns, const Target& target,
                             const Triangle& triangle) {
  for (i64 column = crew.spread_member(); column < columns; column += crew.size()) {
    typename Crew::Element values[widest_panel] = {};
    each_step(width, [&](int i) { values[i] = target(i, column); });
    substitute<has_unit_diagonal>(values, triangle);
    each_step(width, [&](int i) { target(i, column) = values[i]; });
  }
}

template <class Crew>
INGOT_INLINE void cholesky_by_panels(Crew& crew) {
  using T = typename Crew::Element;
  for (i64 k = 0; k < crew.rows(); k += widest_panel) {
    const int width = min<i64>(widest_panel, crew.rows() - k);
    const i64 next = k + width, rest = crew.rows() - next;
    auto corner = hold_corner<T>(width, [&](i32 row, i32 column) { return crew.at(k + row, k + column); });
    cholesky_of_corner(corner);
    const auto beside = [&](int step, i64 column) -> T& { return crew.at(k + step, next + column); };
    solve_rows<false>(crew, width, rest, beside, [&](int i, int step) { return corner.at(step, i); });
    crew.synchronise();
    if (crew.block() == 0)
      corner.each_element([&](i32 row, i32 column) {
        if (row < width && column < width) crew.at(k + row, k + column) = corner.at(row, column);
      });
    subtract_product<true>(
        crew, rest, rest, width,
        [&](i64 row, i64 column) -> T& { return crew.at(next + row, next + column); },
        [&](i64 row, int step) { return beside(step, row); }, beside);
    crew.synchronise();
  }
}

template <bool is_upper, bool has_unit_diagonal, class Crew>
INGOT_INLINE void solve_triangular_by_panels(Crew& crew) {
  using T = typename Crew::Element;
  const i64 side = crew.rows();
  const T* triangle = crew.template part_of<const T>(crew.problem().factors, side * side);
  const auto place = [&](i64 i) { return is_upper ? side - 1 - i : i; };
  const auto factor = [&](i64 row, i64 column) { return triangle[place(row) * side + place(column)]; };
  for (i64 k = 0; k < side; k += widest_panel) {
    const int width = min<i64>(widest_panel, side - k);
    const i64 next = k + width;
    auto corner = hold_corner<T>(width, [&](i32 row, i32 column) { return factor(k + row, k + column); });
    const auto solved = [&](int step, i64 column) -> T& { return crew.at(place(k + step), column); };
    solve_rows<has_unit_diagonal>(crew, width, crew.columns(), solved,
                                  [&](int i, int step) { return corner.at(i, step); });
    crew.synchronise();
    subtract_product(
        crew, side - next, crew.columns(), width,
        [&](i64 row, i64 column) -> T& { return crew.at(place(next + row), column); },
        [&](i64 row, int step) { return factor(next + row, k + step); }, solved);
    crew.synchronise();
  }
}

// Makes the swaps of the panel at `k` in all other columns, and solves for those after it.
template <class Crew>
INGOT_INLINE void swap_and_solve(const Crew& crew, i64 k, int width, const i64* pivots) {
  using T = typename Crew::Element;
  __shared__ i64 chosen[widest_panel], sources[2][widest_panel];  // Of the panel's rows, and of those chosen.
  if (threadIdx.x < width) chosen[threadIdx.x] = pivots[k + threadIdx.x];
  auto corner = hold_corner<T>(width, [&](i32 row, i32 column) { return crew.at(k + row, k + column); });
  if (warp_index() < 2 && lane_index() < width) {
    i64 row = warp_index() == 0 ? k + lane_index() : chosen[lane_index()];
    for (int step = width - 1; step >= 0; --step)
      row = row == k + step ? chosen[step] : row == chosen[step] ? k + step : row;
    sources[warp_index()][lane_index()] = row;
  }
  __syncthreads();
  for (i64 other = crew.spread_member(); other < crew.columns() - width; other += crew.size()) {
    const i64 column = other < k ? other : other + width;
    T values[widest_panel] = {};
    each_step(width, [&](int i) { values[i] = crew.at(sources[0][i], column); });
    // What lands below the panel's rows comes from among them. Loading several first overlaps their waits.
    constexpr int at_once = 8;
    for (int first = 0; first < width; first += at_once) {
      T displaced[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) displaced[i] = crew.at(sources[1][min(first + i, width - 1)], column);
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        if (first + i < width && chosen[first + i] >= k + width)
          crew.at(chosen[first + i], column) = displaced[i];
      }
    }
    if (other >= k) substitute<true>(values, [&](int i, int step) { return corner.at(i, step); });
    each_step(width, [&](int i) { crew.at(k + i, column) = values[i]; });
  }
}

template <class Crew>
INGOT_INLINE void lu_factor_by_panels(Crew& crew) {
  using T = typename Crew::Element;
  const i64 capacity = crew.problem().shared_elements;
  if (capacity / crew.rows() < narrowest_panel) return lu_factor(crew);
  i64* pivots = crew.template part_of<i64>(crew.problem().notes, crew.steps());
  for (i64 k = 0, width = 0; k < crew.steps(); k += width) {
    width = min(min<i64>(widest_panel, crew.steps() - k), (capacity / (crew.rows() - k) - 1) | 1);
    if (crew.block() == 0) {
      auto panel = hold<T>(
          crew.rows() - k, width, [&](i32 row, i32 column) { return crew.at(k + row, k + column); },
          pivots + k);
      lu_factor(panel);
      panel.each_element([&](i32 row, i32 column) { crew.at(k + row, k + column) = panel.at(row, column); });
      if (threadIdx.x < width) pivots[k + threadIdx.x] += k;
    }
    crew.synchronise();
    swap_and_solve(crew, k, width, pivots);
    crew.synchronise();
    const i64 next = k + width;
    subtract_product(
        crew, crew.rows() - next, crew.columns() - next, width,
        [&](i64 row, i64 column) -> T& { return crew.at(next + row, next + column); },
        [&](i64 row, int step) { return crew.at(next + row, k + step); },
        [&](int step, i64 column) { return crew.at(k + step, next + column); });
    crew.synchronise();
  }
}

}  // namespace ingot::cuda
