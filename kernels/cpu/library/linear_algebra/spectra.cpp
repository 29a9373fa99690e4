// Eigenvalues and singular values. Reflections leave two or three diagonals, and implicit QR steps with
// Wilkinson's shift then leave one.
#include "kernels/cpu/library/linear_algebra/reflections.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

using namespace matrices;
using Doubles = Vec<f64>;

constexpr i64 most_sweeps_each = 60, band = 16;

struct Rotation {
  f64 cosine, sine, length;
};

// The one that turns (x, y) onto the first axis. The matrix's largest element is near 1.
INGOT_INLINE Rotation rotation_for(f64 x, f64 y) {
  const f64 length = sqrt(x * x + y * y);
  return length > 1e-150 ? Rotation{x / length, y / length, length} : Rotation{1, 0, x};
}

// Rotations of a matrix's rows wait, so that a strip of its columns can take many while it is in the cache.
class Basis {
 public:
  static constexpr i64 bytes_for(i64 rows, i64 length) {
    return bytes_for_rows(rows, length) + Team::bytes_for(4 * capacity);
  }

  Basis() = default;
  Basis(Team& team, Matrix<f64> rows, i64 length)
      : team_(&team), rows_(rows), length_(length), waiting_(team.take<Turn>(4 * capacity)) {}

  void rotate(i64 first, i64 second, Rotation rotation) {
    if (team_ == nullptr) return;
    waiting_[count_++] = {rows_[first], rows_[second], rotation.cosine, rotation.sine};
    if (count_ == capacity) flush();
  }

  void write(i64 row, f64 sign, f64* to) {
    flush();
    for_each_vector(length_, [&](i64 i, auto span) { store(to + i, load_all(rows_[row] + i) * sign, span); });
  }

 private:
  static constexpr i64 capacity = 4096, strip = 64;
  struct Turn {
    f64 *first, *second;
    f64 cosine, sine;
  };

  void flush() {
    if (count_ == 0) return;
    team_->each(ceil_div(length_, strip), 8 * strip * count_,
                [turns = waiting_, count = count_, length = length_](i64 part) {
                  const Range columns = clipped(part * strip, strip, length);
                  for (i64 k = 0; k < count; ++k) {
                    const auto [first, second, cosine, sine] = turns[k];
                    for (i64 i = columns.begin; i < columns.end; i += lanes) {
                      const Doubles a = load_all(first + i), b = load_all(second + i);
                      store_all(first + i, fma(a, splat(cosine), b * sine)),
                          store_all(second + i, fma(b, splat(cosine), a * -sine));
                    }
                  }
                });
    count_ = 0;
  }

  const Team* team_ = nullptr;  // Null if the vectors are not wanted.
  Matrix<f64> rows_{};
  i64 length_ = 0, count_ = 0;
  Turn* waiting_ = nullptr;
};

// A diagonal, and the one above it.
struct Diagonals {
  f64 *main, *upper;
  i64 size;

  static constexpr i64 bytes_for(i64 size) { return 3 * Team::bytes_for(size); }
  Diagonals(Team& team, i64 count) : main(team.take<f64>(count)), upper(team.take<f64>(count)), size(count) {}

  // Calls `sweep(first, last, negligible)` on the last block that has not split, until none is left.
  template <class Sweep>
  void converge(const Team& team, const Sweep& sweep) const {
    f64 norm = 0;
    for (i64 i = 0; i < size; ++i) norm = max(norm, abs(main[i]) + (i + 1 < size ? abs(upper[i]) : 0));
    const f64 negligible = norm * 0x1p-53;
    for (i64 last = size - 1, sweeps = 0; last > 0 && sweeps < most_sweeps_each * size; ++sweeps) {
      i64 first = last;
      while (first > 0 && abs(upper[first - 1]) > negligible) --first;
      if (first > 0) upper[first - 1] = 0;
      if (first == last)
        --last;
      else
        sweep(first, last, negligible);
      if (size > band && !team.goes_on()) return;
    }
  }

  template <class Key>
  const i64* ascending(Team& team, const Key& key) const {
    i64* const order = team.take<i64>(size);
    for (i64 i = 0; i < size; ++i) {
      i64 at = i;
      for (; at > 0 && key(main[order[at - 1]]) > key(main[i]); --at) order[at] = order[at - 1];
      order[at] = i;
    }
    return order;
  }
};

// The eigenvalue of a symmetric 2 x 2 matrix that is nearer to `last`.
f64 shift_for(f64 first, f64 off, f64 last) {
  const f64 half = (first - last) / 2,
            divisor = half + __builtin_copysign(sqrt(half * half + off * off), half);
  return divisor == 0 ? last : last - off * off / divisor;
}

// Copies the matrix, scaled by a power of two to about 1. Gives the factor that undoes that.
f64 copy_scaled(Matrix<const f64> from, i64 rows, i64 length, Matrix<f64> to) {
  Doubles largest = 0x1p-1022;
  for_each_vector(rows * length,
                  [&](i64 i, auto span) { largest = max(largest, abs(load(from.data + i, span))); });
  const f64 unit = bit_cast<f64>(bit_cast<u64>(fold<Max>(largest)) & u64{0x7ff} << 52);
  for (i64 row = 0; row < rows; ++row) {
    for (i64 i = 0; i < length; ++i) to[row][i] = from(row, i) * (1 / unit);
  }
  return unit;
}

f64 dot(const f64* a, const f64* b, Range part) {
  Doubles sums = 0;
  for (i64 i = vector_with(part.begin); i < part.end; i += lanes)
    sums = fma(load_all(a + i), load_all(b + i), sums);
  return fold<Sum>(sums);
}

void add_multiple(f64* to, f64 factor, const f64* from, Range part) {
  for (i64 i = vector_with(part.begin); i < part.end; i += lanes)
    store_all(to + i, fma(splat(factor), load_all(from + i), load_all(to + i)));
}

template <class Work>
void for_each_row(const Team& team, Range rows, i64 length, const Work& work) {
  team.each(ceil_div(rows.size(), band), 8 * band * length, [&](i64 part) {
    const Range some = clipped(rows.begin + part * band, band, rows.end);
    for (i64 row = some.begin; row < some.end; ++row) work(row);
  });
}

// `w` is a row of zeros.
void to_three_diagonals(const Team& team, Matrix<f64> x, const Reflectors<f64>& q, f64* w,
                        const Diagonals& out) {
  for (i64 k = 0; k < out.size && team.goes_on(); ++k) {
    out.main[k] = x(k, k), w[k] = 0;
    const Range rest{k + 1, out.size};
    if (rest.size() == 0) return;
    out.upper[k] = q.make(k, x[k]);
    const f64 *const v = q.vectors[k], scale = q.scales[k];
    for_each_row(team, rest, rest.size(), [&](i64 row) { w[row] = scale * dot(x[row], v, rest); });
    add_multiple(w, -scale / 2 * dot(w, v, rest), v, rest);
    for_each_row(team, rest, rest.size(), [&](i64 row) {
      const Doubles along = -v[row], across = -w[row];
      f64* const to = x[row];
      for (i64 i = vector_with(rest.begin); i < rest.end; i += lanes)
        store_all(to + i, fma(along, load_all(w + i), fma(across, load_all(v + i), load_all(to + i))));
    });
  }
}

void sweep_three_diagonals(const Diagonals& x, i64 first, i64 last, Basis& basis) {
  f64 *const d = x.main, *const e = x.upper;
  f64 kept = d[first] - shift_for(d[last - 1], e[last - 1], d[last]), bulge = e[first];
  for (i64 k = first; k < last; ++k) {
    const Rotation rotation = rotation_for(kept, bulge);
    const auto [c, s, length] = rotation;
    if (k > first) e[k - 1] = length;
    const f64 mixed = s * (d[k + 1] - d[k]) + 2 * c * e[k];
    d[k] += s * mixed, d[k + 1] -= s * mixed;
    kept = e[k] = c * mixed - e[k];
    if (k + 1 < last) bulge = s * e[k + 1], e[k + 1] *= c;
    basis.rotate(k, k + 1, rotation);
  }
}

// The rows of `x` are the columns of a tall matrix. `spare` has two rows of zeros.
void to_two_diagonals(const Team& team, Matrix<f64> x, const Reflectors<f64>& left,
                      const Reflectors<f64>& right, Matrix<f64> spare, const Diagonals& out) {
  constexpr i64 strip = 8 * lanes;
  for (i64 k = 0; k < out.size && team.goes_on(); ++k) {
    out.main[k] = left.make(k, x[k]);
    const Range rest{k + 1, out.size};
    if (rest.size() == 0) return;
    left.apply(team, {k, k + 1}, false, x, rest);
    for (i64 row = rest.begin; row < rest.end; ++row) spare[0][row] = x(row, k);
    out.upper[k] = right.make(k, spare[0]);
    const f64 *const v = right.vectors[k], scale = right.scales[k];
    team.each(ceil_div(left.length - vector_with(k), strip), 8 * strip * rest.size(), [&](i64 part) {
      const Range columns = clipped(vector_with(k) + part * strip, strip, left.length);
      f64* const sums = spare[1];
      for (i64 i = columns.begin; i < columns.end; i += lanes) store_all(sums + i, Doubles{});
      for (i64 row = rest.begin; row < rest.end; ++row) add_multiple(sums, v[row], x[row], columns);
      for (i64 row = rest.begin; row < rest.end; ++row) add_multiple(x[row], -scale * v[row], sums, columns);
    });
  }
}

// A zero on the diagonal would stall the shifts. Clearing its row splits the matrix.
void clear_row(const Diagonals& x, i64 row, i64 last, Basis& left) {
  f64 bulge = x.upper[row];
  x.main[row] = x.upper[row] = 0;
  for (i64 k = row + 1; k <= last; ++k) {
    const Rotation rotation = rotation_for(x.main[k], bulge);
    x.main[k] = rotation.length;
    if (k < last) bulge = -rotation.sine * x.upper[k], x.upper[k] *= rotation.cosine;
    left.rotate(k, row, rotation);
  }
}

void sweep_two_diagonals(const Diagonals& x, i64 first, i64 last, Basis& left, Basis& right) {
  f64 *const d = x.main, *const e = x.upper;
  const f64 above = last - 1 > first ? e[last - 2] : 0;
  const f64 shift = shift_for(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                              d[last] * d[last] + e[last - 1] * e[last - 1]);
  f64 kept = d[first] * d[first] - shift, bulge = d[first] * e[first];
  for (i64 k = first; k < last; ++k) {
    const Rotation across = rotation_for(kept, bulge);
    if (k > first) e[k - 1] = across.length;
    const Rotation down = rotation_for(across.cosine * d[k] + across.sine * e[k], across.sine * d[k + 1]);
    const f64 off = across.cosine * e[k] - across.sine * d[k], next = across.cosine * d[k + 1];
    d[k] = down.length;
    kept = down.cosine * off + down.sine * next, d[k + 1] = down.cosine * next - down.sine * off;
    if (k + 1 < last) bulge = down.sine * e[k + 1], e[k + 1] *= down.cosine;
    right.rotate(k, k + 1, across), left.rotate(k, k + 1, down);
  }
  e[last - 1] = kept;
}

}  // namespace

bool symmetric_eigensystem(rt::Call* call, const Eigensystem& problem) {
  const auto [count, side, in, values, vectors] = problem;
  const i64 bytes = bytes_for_rows(side + 1, side) + Reflectors<f64>::bytes_for(side, side) +
                    Diagonals::bytes_for(side) + (vectors == nullptr ? 0 : Basis::bytes_for(side, side));
  return for_each_matrix(call, {count, side, side, bytes}, [&](i64 index, Team& team) {
    const Matrix<f64> x = take_zeros<f64>(team, side + 1, side);
    const f64 unit = copy_scaled({in + index * side * side, side}, side, side, x);
    const Reflectors<f64> q(team, side, side, 1);
    const Diagonals found(team, side);
    to_three_diagonals(team, x, q, x[side], found);
    Basis basis = vectors == nullptr ? Basis() : Basis(team, q.product(team, side - 1, side), side);
    found.converge(team, [&](i64 first, i64 last, f64 /*negligible*/) {
      sweep_three_diagonals(found, first, last, basis);
    });
    const i64* const order = found.ascending(team, [](f64 value) { return value; });
    for (i64 i = 0; i < side; ++i) {
      values[index * side + i] = found.main[order[i]] * unit;
      if (vectors != nullptr) basis.write(order[i], 1, vectors + (index * side + i) * side);
    }
  });
}

bool singular_system(rt::Call* call, const SingularSystem& problem) {
  const bool is_wide = problem.rows < problem.columns, wants_vectors = problem.left != nullptr;
  const i64 side = lesser(problem.rows, problem.columns), length = greater(problem.rows, problem.columns);
  const i64 long_vectors = problem.is_full ? length : side;
  f64 *const long_out = is_wide ? problem.right : problem.left, *const short_out =
                                                                    is_wide ? problem.left : problem.right;
  const i64 bytes =
      bytes_for_rows(side + 2, length) + Reflectors<f64>::bytes_for(side, length) +
      Reflectors<f64>::bytes_for(side, side) + Diagonals::bytes_for(side) +
      (wants_vectors ? Basis::bytes_for(long_vectors, length) + Basis::bytes_for(side, side) : 0);
  return for_each_matrix(call, {problem.count, side, length, bytes}, [&](i64 index, Team& team) {
    const Matrix<const f64> given{problem.in + index * side * length, problem.columns};
    const Matrix<f64> x = take_zeros<f64>(team, side + 2, length);
    const f64 unit = copy_scaled(is_wide ? given : given.transposed(), side, length, x);
    const Reflectors<f64> u(team, side, length, 0), v(team, side, side, 1);
    const Diagonals found(team, side);
    to_two_diagonals(team, x, u, v, x.from(side, 0), found);
    Basis left = wants_vectors ? Basis(team, u.product(team, side, long_vectors), length) : Basis();
    Basis right = wants_vectors ? Basis(team, v.product(team, side - 1, side), side) : Basis();
    found.converge(team, [&](i64 first, i64 last, f64 negligible) {
      i64 zero = first;
      while (zero < last && abs(found.main[zero]) > negligible) ++zero;
      zero < last ? clear_row(found, zero, last, left) : sweep_two_diagonals(found, first, last, left, right);
    });
    const i64* const order = found.ascending(team, [](f64 value) { return -abs(value); });
    for (i64 i = 0; i < side; ++i) problem.values[index * side + i] = abs(found.main[order[i]]) * unit;
    for (i64 i = 0; wants_vectors && i < long_vectors; ++i) {
      left.write(i < side ? order[i] : i, 1, long_out + (index * long_vectors + i) * length);
      if (i < side)
        right.write(order[i], found.main[order[i]] < 0 ? -1 : 1, short_out + (index * side + i) * side);
    }
  });
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
