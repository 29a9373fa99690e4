// The library's factorisations, for f32 and f64. Each takes `count` dense row-major matrices, and its results
// do not depend on the number of threads. Matrices that are not finite give unspecified results.
#pragma once

#include "kernels/cpu/library.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// With partial pivoting. Step k swaps row k with row pivots[k].
template <class T>
struct Lu {
  i64 count, rows, columns;
  const T* in;
  T* factors;
  i64* pivots;
};
template <class T>
bool lu_factor(rt::Call* call, const Lu<T>& problem);

// Where each row comes from after such swaps. Pivots are clamped to the rows.
struct RowOrder {
  i64 count, steps, rows;
  const i64* pivots;
  i64* order;
};
bool row_order(rt::Call* call, const RowOrder& problem);

// From upper triangle to upper triangle. The rest of the result is unspecified.
template <class T>
struct Cholesky {
  i64 count, side;
  const T* in;
  T* factor;
};
template <class T>
bool cholesky(rt::Call* call, const Cholesky<T>& problem);

template <class T>
struct TriangularSystem {
  i64 count, side, columns;
  const T *triangle, *right;
  T* solution;
  bool is_upper, has_unit_diagonal;
};
template <class T>
bool solve_triangular(rt::Call* call, const TriangularSystem<T>& problem);

// QR in LAPACK's form. Each matrix is transposed: it has `vectors` rows of `length` elements.
template <class T>
struct Householder {
  i64 count, vectors, length;
  const T* in;
  T *factors, *scales;
};
template <class T>
bool householder_factor(rt::Call* call, const Householder<T>& problem);

// Multiplies each of `vectors` rows by that Q, or by its transpose. `factors` has a row for each step.
template <class T>
struct Reflections {
  i64 count, steps, vectors, length;
  const T *factors, *scales, *in;
  T* out;
  bool is_transposed;
};
template <class T>
bool reflect(rt::Call* call, const Reflections<T>& problem);

// The values ascend. `vectors` are rows, or null.
struct Eigensystem {
  i64 count, side;
  const f64* in;
  f64 *values, *vectors = nullptr;
};
bool symmetric_eigensystem(rt::Call* call, const Eigensystem& problem);

// The values descend. `left` and `right` have the singular vectors as rows, or are null.
struct SingularSystem {
  i64 count, rows, columns;
  const f64* in;
  f64 *values, *left = nullptr, *right = nullptr;
  bool is_full = false;  // Then both are square.
};
bool singular_system(rt::Call* call, const SingularSystem& problem);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
