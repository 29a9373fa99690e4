// How long each way to run a product and its epilogue takes, by the machine's costs. They are nanoseconds, as
// float64 expressions that the host can compute.
#pragma once

#include "compiler/targets/cuda/kernels/gemm/problem.h"

namespace ingot::codegen::cuda {

class GemmTimes {
 public:
  explicit GemmTimes(const GemmProblem& problem)
      : problem_(problem), costs_(problem.source.machines().costs()) {}

  Expr library(bool does_epilogue) const;
  Expr tiled() const;
  Expr persistent(int tile_columns) const;

  // The better width of the persistent kernel's tiles, for the most rows that there may be.
  int best_tile_columns() const;

 private:
  Expr multiply_adds() const;
  Expr reading() const;  // Of the operands.
  Expr persistent_at(Expr rows, int tile_columns) const;

  const GemmProblem& problem_;
  const Costs& costs_;
};

}  // namespace ingot::codegen::cuda
