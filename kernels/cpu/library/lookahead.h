// Prefetches matrices a few rows at a time during computation, so that the copies and stores which follow it
// do not wait for memory.
#pragma once

#include "kernels/cpu/library/blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

class Lookahead {
 public:
  static constexpr int most_matrices = 4;

  // Less data than this is in a cache anyway, and prefetching it only costs time.
  static constexpr i64 least_floats = 256 * 1024;

  // The memory need not exist. Matrices past the limit are ignored.
  void add(const f32* data, i64 stride, i64 rows, i64 columns) {
    if (count_ == most_matrices || rows <= 0 || columns <= 0) return;
    matrices_[count_++] = {data, stride, rows, columns, ceil_div(floats_at_once, columns)};
  }

  // Sets the pace at which `steps` calls of `step` cover everything.
  void spread_over(i64 steps) {
    i64 bursts = 0;
    for (int i = 0; i < count_; ++i) bursts += ceil_div(matrices_[i].rows, matrices_[i].rows_at_once);
    if (bursts > 0) wait_ = interval_ = greater(1, steps / bursts);
  }

  INGOT_INLINE void step() {
    if (--wait_ == 0) advance();
  }

 private:
  static constexpr i64 floats_at_once = 256;  // About as many lines as a core can wait for.

  struct Matrix {
    const f32* data;
    i64 stride, rows, columns, rows_at_once;
  };

  [[gnu::noinline]] void advance() {
    Matrix& matrix = matrices_[next_];
    const i64 rows = lesser(matrix.rows, matrix.rows_at_once), columns = matrix.columns;
#pragma nounroll
    for (i64 column = 0; column < columns; column += line_floats) {
#pragma nounroll
      for (i64 row = 0; row < rows; ++row)
        __builtin_prefetch(matrix.data + row * matrix.stride + column, 0, 2);
    }
    matrix.data += rows * matrix.stride;
    matrix.rows -= rows;
    next_ += matrix.rows == 0 ? 1 : 0;
    wait_ = next_ < count_ ? interval_ : 0;
  }

  Matrix matrices_[most_matrices];
  int count_ = 0, next_ = 0;
  i64 interval_ = 0, wait_ = 0;  // From 0, the wait never ends.
};

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
