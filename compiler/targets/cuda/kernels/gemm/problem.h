// A product as the streaming and the persistent kernel take it, and their printers.
#pragma once

#include "compiler/targets/cuda/kernels/epilogue.h"
#include "kernels/cuda/gemm/tilings.h"

namespace ingot::codegen::cuda {

using ingot::cuda::PersistentTiling;
using ingot::cuda::StreamTiling;

// As cuda::GemmOperands. The depth and the stride count 16 bits, which is a pair where the operands are
// bytes.
struct GemmProblem {
  GemmProblem(RoutineSource& routine, Expr row_count, Expr column_count, Expr row_stride);

  RoutineSource& source;
  Operand left, weights;
  Expr left_stride;
  Expr rows, columns, depth;
  Epilogue epilogue;
  Expr groups = 0;  // 0 if it is not grouped.
  std::optional<Operand> ends = {}, sources = {};

  std::string element_text() const;
  // Each is the source of a struct's value.
  std::string form_text(bool adds_bias) const;      // GemmForm
  std::string operands_text(bool adds_bias) const;  // GemmOperands, on the device
  std::string sizes_text() const;                   // GemmSizes, on the host

  // A thread tile over vectors of `lanes` columns, from the device's variables `row`, `end_row` and `column`.
  ThreadTile thread_tile(KernelFrame& frame, const Kernel& kernel, int lanes, int iterations,
                         int rows_at_once) const;
};

// The tilings of the streaming kernel, by the most rows that one tile holds.
constexpr StreamTiling stream_1{.rows = 1, .columns = 16, .depth = 512, .stages = 5, .slices = 8};
constexpr StreamTiling stream_8{.rows = 8, .columns = 16, .depth = 256, .stages = 5, .slices = 8};
constexpr StreamTiling stream_16{.rows = 16, .columns = 32, .depth = 256, .stages = 4, .slices = 8};
constexpr StreamTiling stream_32{.rows = 32, .columns = 32, .depth = 256, .stages = 3, .slices = 4};
constexpr StreamTiling stream_64{.rows = 64, .columns = 64, .depth = 128, .stages = 3, .slices = 4};
// For few columns, where wider tiles would have to split the depth among many blocks.
constexpr StreamTiling stream_64_slim{.rows = 64, .columns = 32, .depth = 256, .stages = 2, .slices = 8};

// Source for a WeightFormat and for its NarrowWeights, on the device.
struct NarrowText {
  std::string format;
  std::function<std::string()> weights;
};
void print_streaming(const GemmProblem& problem, StreamTiling tiling,
                     const std::optional<NarrowText>& narrow = {});

bool suits_persistent(const GemmProblem& problem);
// It runs only where the host's `runs_warp_groups` holds.
void print_persistent(const GemmProblem& problem, const PersistentTiling& chosen);

// Prints one of several ways, as a chain of the host's conditions. Those that can never hold are left out.
class Alternatives {
 public:
  explicit Alternatives(RoutineSource& source) : source_(source) {}
  void add(Expr condition, const std::function<void()>& print);
  void add_for_warp_groups(Expr condition, const std::function<void()>& print);
  void add_for_float8(const std::function<void()>& print);
  void otherwise(const std::function<void()>& print);

 private:
  void add_branch(const std::string& condition, const std::function<void()>& print);

  RoutineSource& source_;
  int open_blocks_ = 0;
  bool is_settled_ = false;
};

// The ways to multiply few enough rows to stream the weights for.
void add_streaming(Alternatives& ways, const GemmProblem& problem);

// The ways to multiply more rows than are worth streaming weights for, down to the last resort.
void add_ways_for_many_rows(Alternatives& ways, const GemmProblem& problem);

}  // namespace ingot::codegen::cuda
