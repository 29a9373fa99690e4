// The source of one routine for the CPU: a function `run`, and what it hands to threads or to the library.
#pragma once

#include "compiler/codegen/routine.h"
#include "kernels/cpu/agreed_sizes.h"

namespace ingot::codegen::cpu {

using ingot::cpu::scatter_buckets;
using ingot::cpu::tile_size;

void print_launch(const Routine& routine, SourceText& out);

// Returns the header that declares the kernel which it calls.
std::string print_library_call(const Routine& routine, SourceText& out);

// Prints a kernel's stages at one point, whose axes are named already.
class StagePrinter {
 public:
  StagePrinter(const Kernel& kernel, Printer& printer);

  // With vectors along each stage's innermost loop.
  void print_along_row();

  // With vectors across the columns from the variable `column_begin` to `column_end`. These are at most
  // `most_columns` apart, and a multiple of `multiple` apart.
  void print_across_columns(int64_t most_columns, int64_t multiple);

  // Whether the variable `streams` says if stores to this buffer should bypass the cache.
  std::function<bool(BufferId)> may_stream = [](BufferId) { return false; };

  // Set where a transposing kernel stores in a local tile: the condition for fetching its operands ahead.
  std::string fetches_operands_when;

 private:
  std::vector<std::pair<BufferId, Expr>> accesses_to_fetch(const Stage& stage) const;
  const Statement* streamed_store(const Stage& stage, Expr axis) const;
  int open_loops(const Stage& stage, std::span<const Loop> loops, Exprs pending);
  std::string vector_loop_head(const Stage& stage, Expr axis, const std::string& range, int64_t multiple);
  void open_vector_loop(const Stage& stage, Expr axis, const std::string& range, int64_t multiple);
  void print_statements(const Stage& stage, bool is_vectorised, const std::string& accumulate_format);
  void print_check(const Statement& check, bool is_vectorised);
  void close(int blocks);

  const Kernel& kernel_;
  Printer& printer_;
  std::map<BufferId, std::string> accumulators_;
  Expr lane_axis_;
  int check_count_ = 0;
};

// The largest of 1, 8, 16, 32 and 64 that is known to divide a size.
int64_t known_multiple(Expr size);

}  // namespace ingot::codegen::cpu
