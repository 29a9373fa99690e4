// LU, Cholesky and triangular systems, a column at a time.
#pragma once

#include "kernels/cuda/matrices/crew.h"

namespace ingot::cuda {

// With partial pivoting. Step k swaps row k with the row that it notes.
template <class Crew>
INGOT_INLINE void lu_factor(Crew& crew) {
  using T = typename Crew::Element;
  using Index = typename Crew::Index;
  const Index rows = crew.rows(), columns = crew.columns();
  i64* pivots = crew.template part_of<i64>(crew.problem().notes, crew.steps());
  for (Index k = 0; k < crew.steps(); ++k) {
    const auto size = [&](Index row) { return abs(crew.at(row, k)); };
    const T largest = Crew::template reduce<Max>({k, rows}, T{0}, size);
    const Index chosen = Crew::template reduce<Min>({k, rows}, rows, [&](Index row) {
      return size(row) == largest || size(row) != size(row) ? row : rows;
    });
    const T pivot = crew.at(chosen, k), corner = crew.at(k, k);
    crew.synchronise();
    if (crew.member() == 0) pivots[k] = chosen;
    crew.each({0, chosen == k ? 0 : columns}, [&](Index column) {
      if (column == k) return;
      const T upper = crew.at(k, column);
      crew.at(k, column) = crew.at(chosen, column), crew.at(chosen, column) = upper;
    });
    crew.each({k, rows}, [&](Index row) {
      crew.at(row, k) =
          row == k ? pivot : (row == chosen ? corner : crew.at(row, k)) / (pivot == 0 ? 1 : pivot);
    });
    crew.synchronise();
    crew.subtract_outer(
        {k + 1, rows}, {k + 1, columns}, [&](Index row) { return crew.at(row, k); },
        [&](Index column) { return crew.at(k, column); });
    crew.synchronise();
  }
}

// Where each row comes from: a thread follows its own back through the swaps.
INGOT_INLINE void row_order(const MatrixProblem& problem) {
  begin_kernel();
  const i64 place = i64{blockIdx.x} * blockDim.x + threadIdx.x;
  if (place >= problem.count * problem.rows) return;
  const i64* pivots = static_cast<const i64*>(problem.in) + place / problem.rows * problem.steps;
  i64 row = place % problem.rows;
#pragma unroll 8
  for (i64 k = problem.steps - 1; k >= 0; --k) {
    const i64 other = min(max<i64>(pivots[k], 0), problem.rows - 1);
    row = row == k ? other : row == other ? k : row;
  }
  static_cast<i64*>(problem.out)[place] = row;
}

// From upper triangle to upper triangle. The rest of the result is unspecified.
template <class Crew>
INGOT_INLINE void cholesky(Crew& crew) {
  using Index = typename Crew::Index;
  const Index side = crew.rows();
  for (Index k = 0; k < side; ++k) {
    const auto root = ::sqrt(crew.at(k, k));
    crew.each({k + 1, side}, [&](Index column) { crew.at(k, column) /= root; });
    crew.synchronise();
    if (crew.member() == 0) crew.at(k, k) = root;
    const auto part = [&](Index column) { return crew.at(k, column); };
    crew.subtract_outer({k + 1, side}, {k + 1, side}, part, part);
    crew.synchronise();
  }
}

// Rows are divided by the diagonal last, so that a step does not change the row that it reads.
template <bool is_upper, bool has_unit_diagonal, class Crew>
INGOT_INLINE void solve_triangular(Crew& crew) {
  using T = typename Crew::Element;
  using Index = typename Crew::Index;
  const Index side = crew.rows();
  const T* triangle = crew.template part_of<const T>(crew.problem().factors, i64{side} * side);
  const auto solved = [&](Index row, Index column) {
    return has_unit_diagonal ? crew.at(row, column) : crew.at(row, column) / triangle[row * side + row];
  };
  for (Index step = 0; step + 1 < side; ++step) {
    const Index k = is_upper ? side - 1 - step : step;
    crew.subtract_outer(
        {is_upper ? 0 : k + 1, is_upper ? k : side}, {0, crew.columns()},
        [&](Index row) { return triangle[row * side + k]; }, [&](Index column) { return solved(k, column); });
    crew.synchronise();
  }
  if (!has_unit_diagonal)
    crew.each_element([&](Index row, Index column) { crew.at(row, column) = solved(row, column); });
}

}  // namespace ingot::cuda
