// The pointwise work after a matrix product or convolution, as the kernel that runs it sees it.
#pragma once

#include "compiler/targets/cuda/loops/kernel_frame.h"

namespace ingot::codegen::cuda {

// The call's operands are the left, the weights and perhaps a bias, as in both Matmul and Convolution. A
// GroupedMatmul has no bias, and any further operands are not vectors.
class Epilogue {
 public:
  Epilogue(const RoutineSource& source, Expr rows, Expr columns);

  BufferId block() const;  // What it loads the product from.
  std::optional<Operand> bias() const;
  int cost() const;  // Of one point, in cost_of's units.

  // 2 if it pairs columns. A kernel that holds both halves gives the right one as a block of its own.
  int parts() const;
  static constexpr BufferId partner_block = local_buffer(1);
  bool is_block(BufferId buffer) const { return buffer == block() || buffer == partner_block; }
  Kernel with_parts_apart(Kernel kernel) const;

  // Without one of the scheduler's, the product is just stored.
  Kernel as_scheduled() const;
  // With `product` in place of each load of the block.
  Kernel reading(const std::function<Expr(const Kernel&, Expr)>& product) const;

  // For a block of float32 sums without the bias, which `provide_sums` then names.
  Kernel of_sums() const;
  void provide_sums(StagePrinter& stage_printer, const std::string& sum,
                    const std::string& partner_sum = {}) const;

 private:
  const RoutineSource& source_;
  const step::LibraryCall& call_;
  DType type_;
  Expr rows_, columns_;
};

inline Expr position_in(const Kernel& kernel) {
  return kernel.row.axis * kernel.column.extent + kernel.column.axis;
}

}  // namespace ingot::codegen::cuda
