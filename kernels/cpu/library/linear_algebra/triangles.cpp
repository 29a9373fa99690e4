// LU, Cholesky and triangular systems. Each halves its matrix until one vector spans it, so that most of the
// work is in products.
#include "kernels/cpu/library/linear_algebra/team.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace matrices {
namespace {

constexpr i64 tile_rows = 6, band_rows = 96, slice_depth = 128;

struct Sizes {
  i64 rows, columns, depth;
};

// For columns that fit the vectors.
template <int vectors, class T>
void subtract_strip(Matrix<T> out, Matrix<const T> left, Matrix<const T> right, Sizes sizes) {
  Vec<T> packed[slice_depth][vectors];
  for (i64 first = 0; first < sizes.depth; first += slice_depth) {
    const i64 depth = lesser(slice_depth, sizes.depth - first);
    for (i64 k = 0; k < depth; ++k) {
      for (i64 v = 0; v < vectors; ++v)
        packed[k][v] = load_up_to(right[first + k] + v * lanes, sizes.columns - v * lanes);
    }
    for (i64 top = 0; top < sizes.rows; top += tile_rows) {
      const T* rows[tile_rows];
      for (i64 i = 0; i < tile_rows; ++i) rows[i] = &left(lesser(top + i, sizes.rows - 1), first);
      Vec<T> sums[tile_rows][vectors] = {};
#pragma nounroll
      for (i64 k = 0; k < depth; ++k) {
#pragma unroll
        for (i64 i = 0; i < tile_rows * vectors; ++i)
          sums[i / vectors][i % vectors] = fma(splat(rows[i / vectors][k * left.step]),
                                               packed[k][i % vectors], sums[i / vectors][i % vectors]);
      }
#pragma unroll
      for (i64 i = 0; i < tile_rows * vectors; ++i) {
        if (top + i / vectors >= sizes.rows) continue;
        T* const to = out[top + i / vectors] + i % vectors * lanes;
        const i64 rest = sizes.columns - i % vectors * lanes;
        if (rest >= lanes)
          store_all(to, load_all(to) - sums[i / vectors][i % vectors]);
        else
          store_some(to, load_up_to(to, rest) - sums[i / vectors][i % vectors], live(Tail{rest}));
      }
    }
  }
}

// out -= left * right. With `is_upper`, what lies below the diagonal may be left out.
template <class T>
void subtract_product(const Team& team, Matrix<T> out, Matrix<const T> left, Matrix<const T> right,
                      Sizes sizes, bool is_upper = false) {
  constexpr int vectors = lanes / sizeof(T);
  constexpr i64 width = i64{vectors} * lanes;
  const i64 strips = ceil_div(sizes.columns, width);
  team.each(ceil_div(sizes.rows, band_rows) * strips, lesser(sizes.rows, band_rows) * width * sizes.depth,
            [&](i64 task) {
              const Range rows = clipped(task / strips * band_rows, band_rows, sizes.rows);
              const Range columns = clipped(task % strips * width, width, sizes.columns);
              const i64 height = (is_upper ? lesser(rows.end, columns.end) : rows.end) - rows.begin;
              if (height <= 0) return;
              const auto strip = columns.size() <= lanes       ? subtract_strip<1, T>
                                 : columns.size() <= width / 2 ? subtract_strip<(vectors + 1) / 2, T>
                                                               : subtract_strip<vectors, T>;
              strip(out.from(rows.begin, columns.begin), left.from(rows.begin, 0),
                    right.from(0, columns.begin), {height, columns.size(), sizes.depth});
            });
}

i64 first_half(i64 size) { return round_up(size / 2, lanes); }

template <class T>
void solve_lower(const Team& team, Matrix<const T> triangle, Matrix<T> x, i64 side, i64 columns,
                 bool has_unit_diagonal) {
  if (side > lanes) {
    const i64 half = first_half(side);
    solve_lower(team, triangle, x, half, columns, has_unit_diagonal);
    subtract_product<T>(team, x.from(half, 0), triangle.from(half, 0), x, {side - half, columns, half});
    return solve_lower(team, triangle.from(half, half), x.from(half, 0), side - half, columns,
                       has_unit_diagonal);
  }
  team.each(ceil_div(columns, lanes), lanes * lanes * lanes, [=](i64 part) {
    const Mask wanted = live(Tail{lesser(lanes, columns - part * lanes)});
    Vec<T> rows[lanes];
    for (i64 i = 0; i < side; ++i) rows[i] = load_some(x[i] + part * lanes, wanted);
    for (i64 k = 0; k < side; ++k) {
      const Vec<T> known = has_unit_diagonal ? rows[k] : rows[k] / triangle(k, k);
      store_some(x[k] + part * lanes, known, wanted);
      for (i64 i = k + 1; i < side; ++i) rows[i] = fma(splat(-triangle(i, k)), known, rows[i]);
    }
  });
}

template <class T>
INGOT_INLINE T& lane_of(Vec<T>& row, i64 lane) {
  return reinterpret_cast<T*>(&row)[lane];
}

template <class T>
void factor_upper(const Team& team, Matrix<T> x, i64 side) {
  if (side > lanes) {
    const i64 half = first_half(side);
    const Matrix<T> corner = x.from(0, half);
    factor_upper(team, x, half);
    solve_lower<T>(team, x.transposed(), corner, half, side - half, false);
    subtract_product<T>(team, x.from(half, half), corner.transposed(), corner,
                        {side - half, side - half, half}, true);
    if (team.goes_on()) factor_upper(team, x.from(half, half), side - half);
    return;
  }
  Vec<T> rows[lanes];
  for (i64 i = 0; i < side; ++i) rows[i] = load_up_to(x[i], side);
  for (i64 k = 0; k < side; ++k) {
    const T root = sqrt(lane_of(rows[k], k));
    const Vec<T> known = rows[k] = select(truth(lane_index() == k), splat(root), rows[k] / root);
    for (i64 i = k + 1; i < side; ++i) rows[i] = fma(splat(-lane_of(rows[k], i)), known, rows[i]);
    store_some(x[k], known, live(Tail{side}));
  }
}

template <class T>
struct Elimination {
  const Team& team;
  Matrix<T> x;
  i64 rows, columns;
  i64* pivots;
  Vec<T>* panel;  // One for each row.

  void factor(Range steps) const {
    if (steps.size() <= lanes) return factor_panel(steps);
    const i64 half = first_half(steps.size()), middle = steps.begin + half;
    factor({steps.begin, middle});
    solve_lower<T>(team, x.from(steps.begin, steps.begin), x.from(steps.begin, middle), half,
                   steps.end - middle, true);
    subtract_product<T>(team, x.from(middle, middle), x.from(middle, steps.begin),
                        x.from(steps.begin, middle), {rows - middle, steps.end - middle, half});
    if (team.goes_on()) factor({middle, steps.end});
  }

  void swap_rows(i64 a, i64 b, Range part) const {
    T *const first = x[a] + part.begin, *const second = x[b] + part.begin;
    for_each_vector(part.size(), [&](i64 i, auto span) {
      const Vec<T> kept = load(first + i, span);
      store(first + i, load(second + i, span), span), store(second + i, kept, span);
    });
  }

  void factor_panel(Range steps) const {
    Vec<T>* const lines = panel;
    const i64 height = rows - steps.begin;
    for (i64 i = 0; i < height; ++i) lines[i] = load_up_to(&x(steps.begin + i, steps.begin), steps.size());
    for (i64 k = 0; k < steps.size(); ++k) {
      i64 best = k;
      T largest = abs(lane_of(lines[k], k));
      for (i64 i = k + 1; i < height; ++i) {
        const T size = abs(lane_of(lines[i], k));
        best = __builtin_unpredictable(size > largest) ? i : best, largest = size > largest ? size : largest;
      }
      const Vec<T> top = lines[best];
      const T divisor = largest == 0 ? 1 : lane_of(lines[best], k);
      lines[best] = lines[k], lines[k] = top;
      pivots[steps.begin + k] = steps.begin + best;
      swap_rows(steps.begin + k, steps.begin + best, {0, steps.begin});
      swap_rows(steps.begin + k, steps.begin + best, {steps.end, columns});
      const Mask is_own = truth(lane_index() == k), is_later = truth(lane_index() > k);
      for (i64 i = k + 1; i < height; ++i) {
        const Vec<T> multiple = lane_of(lines[i], k) / divisor;
        lines[i] = select(is_later, fma(-multiple, top, lines[i]), select(is_own, multiple, lines[i]));
      }
    }
    for (i64 i = 0; i < height; ++i)
      store_some(&x(steps.begin + i, steps.begin), lines[i], live(Tail{steps.size()}));
  }
};

}  // namespace
}  // namespace matrices

using matrices::Matrix;
using matrices::Team;

template <class T>
bool lu_factor(rt::Call* call, const Lu<T>& problem) {
  const auto [count, rows, columns, in, factors, pivots] = problem;
  const i64 steps = lesser(rows, columns);
  return matrices::for_each_matrix(
      call, {count, rows, columns, Team::bytes_for(rows * lanes)}, [&](i64 index, Team& team) {
        const Matrix<T> x{factors + index * rows * columns, columns};
        copy_floats(in + index * rows * columns, rows * columns, x.data);
        matrices::Elimination<T>{
            team, x, rows, columns, pivots + index * steps, team.take<Vec<T>>(rows * lanes)}
            .factor({0, steps});
        matrices::solve_lower<T>(team, x, x.from(0, steps), steps, columns - steps, true);
      });
}

bool row_order(rt::Call* call, const RowOrder& problem) {
  const auto [count, steps, rows, pivots, orders] = problem;
  return for_each_item(call, count, 4096 / (rows + 1) + 1, [=](i64 index, int /*worker*/) {
    i64* const order = orders + index * rows;
    for (i64 row = 0; row < rows; ++row) order[row] = row;
    for (i64 k = 0; k < steps; ++k) {
      const i64 other = greater(0, lesser(pivots[index * steps + k], rows - 1)), kept = order[k];
      order[k] = order[other], order[other] = kept;
    }
  });
}

template <class T>
bool cholesky(rt::Call* call, const Cholesky<T>& problem) {
  const auto [count, side, in, factor] = problem;
  return matrices::for_each_matrix(call, {count, side, side, 0}, [&](i64 index, Team& team) {
    copy_floats(in + index * side * side, side * side, factor + index * side * side);
    matrices::factor_upper<T>(team, {factor + index * side * side, side}, side);
  });
}

// An upper triangle is a lower one when read from its last element.
template <class T>
bool solve_triangular(rt::Call* call, const TriangularSystem<T>& problem) {
  const i64 side = problem.side, columns = problem.columns;
  return matrices::for_each_matrix(
      call, {problem.count, side, greater(side, columns), 0}, [&](i64 index, Team& team) {
        Matrix<const T> triangle{problem.triangle + index * side * side, side};
        Matrix<T> x{problem.solution + index * side * columns, columns};
        copy_floats(problem.right + index * side * columns, side * columns, x.data);
        if (problem.is_upper && side > 0)
          triangle = {&triangle(side - 1, side - 1), -side, -1}, x = {x[side - 1], -columns};
        matrices::solve_lower(team, triangle, x, side, columns, problem.has_unit_diagonal);
      });
}

template bool lu_factor(rt::Call*, const Lu<f32>&);
template bool lu_factor(rt::Call*, const Lu<f64>&);
template bool cholesky(rt::Call*, const Cholesky<f32>&);
template bool cholesky(rt::Call*, const Cholesky<f64>&);
template bool solve_triangular(rt::Call*, const TriangularSystem<f32>&);
template bool solve_triangular(rt::Call*, const TriangularSystem<f64>&);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
