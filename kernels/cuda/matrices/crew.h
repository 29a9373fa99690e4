// A crew is the threads that work on one matrix: a block that holds it in shared memory, or blocks that
// change it in place. Crews of several blocks wait for the whole grid, so all must take the same steps.
#pragma once

#include "kernels/cuda/matrices/problem.h"
#include "kernels/cuda/warp.h"

namespace ingot::cuda {

template <class T, bool is_held>
class Crew {
 public:
  using Element = T;
  using Index = typename Choice<is_held, i32, i64>::Type;
  struct Range {
    Index first, end;
  };

  INGOT_INLINE explicit Crew(const MatrixProblem& problem)
      : Crew(problem, is_held ? blockIdx.x : blockIdx.x / static_cast<u32>(problem.blocks)) {}
  INGOT_INLINE Crew(const MatrixProblem& problem, i64 matrix)
      : problem_(problem), matrix_(matrix), out_(part_of<T>(problem.out, problem.rows * problem.columns)) {}

  // Runs `work` between reading the matrix and writing it.
  template <class Work>
  INGOT_INLINE void run(const Work& work) {
    begin_kernel();
    const T* in = part_of<const T>(problem_.in, problem_.rows * problem_.columns);
    each_element([&](Index row, Index column) { at(row, column) = in[row * columns() + column]; });
    if (!is_one_block() && blockIdx.x + threadIdx.x == 0) *problem_.last_vote = 0;
    synchronise();
    work(*this);
    if constexpr (is_held) {
      synchronise();
      each_element([&](Index row, Index column) { out_[row * columns() + column] = at(row, column); });
    }
  }

  INGOT_INLINE const MatrixProblem& problem() const { return problem_; }
  INGOT_INLINE Index rows() const { return static_cast<Index>(problem_.rows); }
  INGOT_INLINE Index columns() const { return static_cast<Index>(problem_.columns); }
  INGOT_INLINE Index steps() const { return static_cast<Index>(problem_.steps); }
  INGOT_INLINE T& at(Index row, Index column) const {
    return is_held ? shared_memory<T>()[row * static_cast<Index>(problem_.stride) + column]
                   : out_[row * columns() + column];
  }
  // This matrix's part of a tensor that has `each` elements for every one.
  template <class Part, class Whole>
  INGOT_INLINE Part* part_of(Whole* tensor, i64 each) const {
    return static_cast<Part*>(tensor) + matrix_ * each;
  }

  INGOT_INLINE u32 size() const { return blocks() * blockDim.x; }
  INGOT_INLINE u32 blocks() const { return is_held ? 1 : static_cast<u32>(problem_.blocks); }
  INGOT_INLINE u32 block() const { return blockIdx.x % blocks(); }
  INGOT_INLINE u32 member() const { return block() * blockDim.x + threadIdx.x; }
  // Another numbering, which gives few warps' work to as many blocks.
  INGOT_INLINE u32 spread_member() const {
    return (warp_index() * blocks() + block()) * warp_size + lane_index();
  }
  INGOT_INLINE void synchronise() const { is_one_block() ? __syncthreads() : grid_barrier(problem_.signals); }

  // Whether any thread that `synchronise` waits for says so. Another `synchronise` must precede the next
  // vote.
  INGOT_INLINE bool any(bool says_so) {
    if (is_one_block()) return __syncthreads_or(says_so) != 0;
    volatile u32* last = problem_.last_vote;
    ++votes_;
    if (says_so) *last = votes_;
    synchronise();
    return *last == votes_;
  }

  // Each block works this out for itself.
  template <class Reducer, class Result, class Term>
  INGOT_INLINE static Result reduce(Range range, Result identity, const Term& term) {
    Result total[] = {identity};
    for (Index i = range.first + threadIdx.x; i < range.end; i += blockDim.x)
      total[0] = Reducer::combine(total[0], term(i));
    Team<false>(blockDim.x, blockDim.x).reduce<Reducer>(total, identity);
    return total[0];
  }

  template <class Visit>
  INGOT_INLINE void each(Range range, const Visit& visit) const {
    for (Index i = range.first + member(); i < range.end; i += size()) visit(i);
  }

  // `visit(column, first row, step)` takes every step-th row of a column.
  template <class Visit>
  INGOT_INLINE void each_column(Range range, const Visit& visit) const {
    if (range.first >= range.end) return;
    const Index widest = is_held ? warp_size : blockDim.x;
    const u32 bits = 32 - __clz(static_cast<i32>(min(range.end - range.first, widest) - 1));
    for (Index column = range.first + (member() & (1 << bits) - 1); column < range.end; column += 1 << bits)
      visit(column, static_cast<Index>(member() >> bits), static_cast<Index>(size() >> bits));
  }

  template <class Visit>
  INGOT_INLINE void each_element(const Visit& visit) const {
    each_column({0, columns()}, [&](Index column, Index first, Index step) {
#pragma unroll 4
      for (Index row = first; row < rows(); row += step) visit(row, column);
    });
  }

  // Subtracts left(row) * right(column) from a block of the matrix, which neither reads.
  template <class Left, class Right>
  INGOT_INLINE void subtract_outer(Range rows, Range columns, const Left& left, const Right& right) const {
    constexpr int at_once = 4;
    each_column(columns, [&](Index column, Index first, Index step) {
      if (rows.first + first >= rows.end) return;
      const T factor = right(column);
      for (Index row = rows.first + first; row < rows.end; row += at_once * step) {
        T results[at_once];
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (row + i * step < rows.end)
            results[i] = fma(-left(row + i * step), factor, at(row + i * step, column));
        }
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          if (row + i * step < rows.end) at(row + i * step, column) = results[i];
        }
      }
    });
  }

 private:
  INGOT_INLINE bool is_one_block() const { return blocks() == 1; }

  MatrixProblem problem_;
  i64 matrix_;
  T* out_;
  u32 votes_ = 0;
};

// Over each `width` neighbouring lanes, a power of two. All of them get the same bits.
template <class T>
INGOT_INLINE T sum_within(T value, int width) {
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    if (distance < width) value += exchange(value, distance);
  }
  return value;
}

}  // namespace ingot::cuda
