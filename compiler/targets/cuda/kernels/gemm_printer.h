// Prints a matrix product or convolution with its epilogue: as ingot's own tiled kernel, which fuses
// the epilogue and starts sooner, or as a call of cuBLASLt.
#pragma once

#include "compiler/targets/cuda/kernels/epilogue.h"
#include "compiler/targets/cuda/kernels/patches.h"
#include "kernels/cuda/shared.h"

namespace ingot::codegen::cuda {

using ingot::cuda::Tiling;

constexpr Tiling small_tiles{32, 32, 128, 6, 8};
constexpr Tiling medium_tiles{64, 64, 128, 3};
constexpr Tiling narrow_tiles{128, 64, 64, 4};
constexpr Tiling large_tiles{128, 128, 64, 3};
// Without tensor cores, a warp needs 32 x 64 sums to keep up with its loads.
constexpr Tiling medium_plain_tiles{64, 64, 64, 4, 4};
constexpr Tiling slim_plain_tiles{128, 32, 64, 4, 2};
constexpr Tiling large_plain_tiles{128, 64, 64, 4, 2};

// The call's operands are the left, the weights and perhaps a bias, as in both Matmul and Convolution.
class GemmPrinter {
 public:
  GemmPrinter(RoutineSource& source, Expr rows, Expr columns);

  // Chooses the largest of `tilings` that keeps the GPU busy.
  void print_fused(std::vector<Tiling> tilings, const Patches& left);

  bool uses_tensor_cores() const;
  bool library_does_all() const { return addends().has_value(); }
  void print_by_library();

 private:
  struct Addends {
    std::optional<Operand> bias, residual;
  };

  Expr blocks_of(const Tiling& tiling) const;
  std::optional<Addends> addends() const;
  void print_variant(const Tiling& tiling, const Patches& left);
  ThreadTile thread_tile_in_block(KernelFrame& frame, const Kernel& kernel, const Tiling& tiling,
                                  int iterations, Expr first) const;
  void multiply_and_finish(KernelFrame& frame, const Kernel& kernel, const Tiling& tiling);

  RoutineSource& source_;
  Printer& host_;
  const step::LibraryCall& call_;
  Sizes sizes_;
  DType operand_type_, result_type_;
  Expr rows_, columns_;
  Epilogue epilogue_;
};

}  // namespace ingot::codegen::cuda
