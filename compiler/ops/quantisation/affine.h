// Quantisation by blocks: a value is (code - zero) * scale, with one scale and zero point for each block.
#pragma once

#include "compiler/graph/compose.h"

namespace ingot {

struct Levels {
  int64_t low, high;  // Inclusive.
};

// These require that blocks of the shape `block` tile the tensor.
Shape count_blocks(Builder& builder, const Shape& shape, const Shape& block);
Tensor reduce_blocks(Reducer reducer, Tensor x, const Shape& block);
Tensor spread_over_blocks(Tensor each, const Shape& shape, const Shape& block);

// `symmetric` spends half a level on each side, and so may clip the largest value.
enum class Mapping : uint8_t { symmetric, symmetric_unclipped, asymmetric };

struct BlockScales {
  Tensor scale;
  std::optional<Tensor> zero;
};

// For each block, and both in x's type.
BlockScales choose_affine(Tensor x, const Shape& block, Mapping mapping, Levels levels, double least_scale);

// Each step rounds to the wider of its operands' types.
Tensor quantise(Tensor x, const Shape& block, const BlockScales& affine, Levels levels, DType type);
Tensor dequantise(Tensor codes, const Shape& block, const BlockScales& affine, DType type);

double smallest_normal(DType type);

}  // namespace ingot
