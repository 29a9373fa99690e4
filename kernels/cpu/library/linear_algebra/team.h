// Threads either share out a batch of matrices, or work on one together.
#pragma once

#include "kernels/cpu/library/blocks.h"
#include "kernels/cpu/linear_algebra.h"
#include "kernels/cpu/parallel.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace matrices {

template <class T>
struct Matrix {
  T* data;
  i64 stride, step = 1;  // Between rows, and within one.

  T* operator[](i64 row) const { return data + row * stride; }
  T& operator()(i64 row, i64 column) const { return data[row * stride + column * step]; }
  [[nodiscard]] Matrix from(i64 row, i64 column) const { return {&(*this)(row, column), stride, step}; }
  [[nodiscard]] Matrix transposed() const { return {data, step, stride}; }
  operator Matrix<const T>() const { return {data, stride, step}; }  // NOLINT(google-explicit-constructor)
};

// Whoever works on one matrix, with its scratch.
class Team {
 public:
  Team(rt::Call* call, bool is_alone, char* scratch) : call_(call), is_alone_(is_alone), scratch_(scratch) {}

  static constexpr i64 bytes_for(i64 numbers) { return round_up(numbers * i64{sizeof(f64)}, 128); }

  template <class T>
  T* take(i64 numbers) {
    scratch_ += bytes_for(numbers);
    return reinterpret_cast<T*>(scratch_ - bytes_for(numbers));
  }

  // Each item takes about as long as `multiply_adds`.
  template <class Work>
  void each(i64 count, i64 multiply_adds, const Work& work) const {
    if (is_alone_ || count * multiply_adds < 2 * least_share) {
      for (i64 item = 0; item < count; ++item) work(item);
    } else {
      for_each_item(call_, count, least_share / multiply_adds + 1,
                    [&](i64 item, int /*worker*/) { work(item); });
    }
  }

  [[nodiscard]] bool goes_on() const { return rt::keep_going_in_kernel(call_); }

  static constexpr i64 least_share = 4096 * lanes;

 private:
  rt::Call* call_;
  bool is_alone_;
  char* scratch_;
};

struct Batch {
  i64 count, rows, columns;
  i64 scratch_bytes;  // For one matrix.
};

inline bool for_each_matrix(rt::Call* call, const Batch& batch, Callback<void(i64 matrix, Team& team)> work) {
  constexpr f64 least_shared_work = 8e6;
  const f64 each = static_cast<f64>((batch.rows + lanes) * (batch.columns + lanes)) *
                   static_cast<f64>(lesser(batch.rows, batch.columns) + 1);
  const bool is_shared = batch.count == 1 || (batch.count < call->threads && each >= least_shared_work);
  char* const reserved = rt::scratch(call, batch.scratch_bytes * (is_shared ? 1 : call->threads) + 128);
  if (reserved == nullptr) return false;
  char* const scratch = __builtin_align_up(reserved, 128);
  const auto run = [&](i64 matrix, int worker) {
    Team team(call, !is_shared, scratch + worker * batch.scratch_bytes);
    work(matrix, team);
  };
  const i64 grain = is_shared ? batch.count : static_cast<i64>(Team::least_share / each) + 1;
  return for_each_item(call, batch.count, grain, run) && rt::keep_going_in_kernel(call);
}

}  // namespace matrices
}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
