// Prints a convolution kernel in which no thread waits for another. Each has a tile of sums in registers, as
// several iterations over the same few columns, and runs the epilogue on them.
#pragma once

#include "compiler/targets/cuda/kernels/epilogue.h"

namespace ingot::codegen::cuda {

class RegisterTilePrinter {
 public:
  // Opens the kernel.
  RegisterTilePrinter(RoutineSource& source, const std::string& header);

  // `type` has the members `exists`, `Sums` and `convolve`, and is called `tile`.
  void define_tile(const std::string& type, const Fields& problem);
  Expr define(const std::string& name, const std::string& value, int64_t highest = INT32_MAX) {
    return frame_.define(name, value, highest);
  }

  // The thread tile's positions are a row and a column, which exists if `has_columns`. `sum` is an element of
  // `sums`, in terms of the variables `iteration` and `lane`.
  void finish(ThreadTile thread_tile, Expr has_columns, const std::string& sum, Expr threads);

 private:
  void load_columns(const ThreadTile& thread_tile, Expr has_columns);

  RoutineSource& source_;
  Epilogue epilogue_;
  KernelJob job_;
  KernelFrame frame_;
  std::vector<Statement> statements_;
};

// Prints the large tiles for the calls in which their `threads` keep the GPU busy, and else the small ones.
void print_by_size(RoutineSource& source, Expr threads, const std::function<void(bool is_large)>& print);

}  // namespace ingot::codegen::cuda
