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
  Expr persistent(const PersistentTiling& tiling) const;

  // The persistent kernel's best tiling, for the most rows that there may be.
  PersistentTiling best_tiling() const;

 private:
  Expr results() const;
  Expr epilogue_by_all_warps() const;
  Expr reading() const;  // Of the operands.
  Expr persistent_at(Expr rows, const PersistentTiling& tiling) const;

  const GemmProblem& problem_;
  const Costs& costs_;
};

}  // namespace ingot::codegen::cuda
