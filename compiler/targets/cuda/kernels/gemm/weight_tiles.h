// Quantised weights in the tiles that cuda::WeightFormat describes.
#pragma once

#include "compiler/passes/quantised/coding.h"
#include "compiler/schedule/implementation.h"
#include "kernels/cuda/gemm/tilings.h"

namespace ingot::codegen::cuda {

using ingot::cuda::WeightFormat;

// For multiplying with 16-bit floats of `type`.
std::variant<Declined, WeightFormat> format_for(const Graph& graph, const Coding& coding, DType type);

class WeightTiles {
 public:
  WeightTiles(Builder& builder, Coding coding, WeightFormat format, DType type);

  Expr depth() const { return depth_; }  // Padded to whole tiles.
  Tensor codes() const { return codes_; }
  // Where there are none, these are the codes again.
  Tensor factors() const { return factors_; }
  Tensor table() const { return table_; }

  // Read back from the tiles, and rounded as the kernel rounds it.
  Expr at(Expr k, Expr column) const;

 private:
  Tensor packed_codes() const;
  Tensor packed_factors() const;
  Tensor packed_table() const;

  Builder& builder_;
  Coding coding_;
  WeightFormat format_;
  DType type_;
  Expr depth_, column_tiles_;
  Tensor codes_, factors_, table_;
};

}  // namespace ingot::codegen::cuda
