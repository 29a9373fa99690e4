#include "compiler/ops/quantisation/affine.h"

#include <cfloat>

#include "compiler/ops/checks.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// Of a float and anything else.
DType wider(DType a, DType b) {
  if (a == b || !is_float(b)) return a;
  return a == DType::f64 || b == DType::f64 ? DType::f64 : DType::f32;
}

// The divisor is not rounded to a 16-bit type first.
Expr divided(Expr x, double divisor) { return cast(cast(x, compute_type(x.dtype())) / divisor, x.dtype()); }

Expr scale_for(Expr lowest, Expr highest, Mapping mapping, Levels levels) {
  const auto low = static_cast<double>(levels.low), high = static_cast<double>(levels.high);
  if (mapping == Mapping::symmetric) return divided(max(-lowest, highest), (high - low) / 2);
  if (mapping == Mapping::asymmetric) return divided(highest - lowest, high - low);
  const Expr below = divided(lowest, low), above = divided(highest, high);
  return select(below > above, below, above);
}

}  // namespace

Shape count_blocks(Builder& builder, const Shape& shape, const Shape& block) {
  expect(block.size() == shape.size(), "a block must have as many axes as the tensor");
  Shape counts;
  for (size_t i = 0; i < shape.size(); ++i) {
    const bool is_whole = !block[i].is(1) && builder.proves(block[i] == shape[i]);
    if (!is_whole) {
      builder.require(block[i] > 0 && shape[i] % block[i] == 0,
                      {"blocks of {} do not tile a size of {}", {block[i], shape[i]}});
    }
    counts.push_back(is_whole ? Expr(1) : shape[i] / block[i]);
  }
  return counts;
}

Tensor reduce_blocks(Reducer reducer, Tensor x, const Shape& block) {
  const Shape counts = count_blocks(x.builder(), x.shape(), block);
  Shape split;
  Axes inner;
  for (int i = 0; i < x.rank(); ++i) {
    split.insert(split.end(), {counts[i], block[i]});
    inner.push_back(2 * i + 1);
  }
  return reduce(reducer, reshape(x, split), inner, KeepDim::no);
}

Tensor spread_over_blocks(Tensor each, const Shape& shape, const Shape& block) {
  const Shape counts = count_blocks(each.builder(), shape, block);
  return view(reshape(each, counts), shape, [&](Index i) {
    for (size_t axis = 0; axis < i.size(); ++axis)
      i[axis] = counts[axis].is(1) ? Expr(0) : i[axis] / block[axis];
    return i;
  });
}

BlockScales choose_affine(Tensor x, const Shape& block, Mapping mapping, Levels levels, double least_scale) {
  const Tensor lowest = elementwise(reduce_blocks(Reducer::min, x, block), [](Expr v) { return min(v, 0); });
  const Tensor highest = elementwise(reduce_blocks(Reducer::max, x, block), [](Expr v) { return max(v, 0); });
  const Tensor scale = elementwise(lowest, highest, [&](Expr low, Expr high) {
    return max(scale_for(low, high, mapping, levels), least_scale);
  });
  if (mapping != Mapping::asymmetric)
    return {scale, full(x.builder(), scale.shape(), integer((levels.low + levels.high + 1) / 2, x.dtype()))};
  return {scale, elementwise(lowest, scale, [&](Expr low, Expr step) {
            return min(max(levels.low - apply(Op::round, {low / step}), levels.low), levels.high);
          })};
}

Tensor quantise(Tensor x, const Shape& block, const BlockScales& affine, Levels levels, DType type) {
  const Tensor inverse = elementwise(affine.scale, [](Expr scale) { return 1 / scale; });
  const DType scaled = wider(x.dtype(), inverse.dtype());
  Tensor level = elementwise(cast(x, scaled), spread_over_blocks(cast(inverse, scaled), x.shape(), block),
                             [](Expr value, Expr factor) { return apply(Op::round, {value * factor}); });
  if (affine.zero) {
    const DType shifted = wider(scaled, affine.zero->dtype());
    level = cast(level, shifted) + spread_over_blocks(cast(*affine.zero, shifted), x.shape(), block);
  }
  return elementwise(level, [&](Expr value) { return cast(min(max(value, levels.low), levels.high), type); });
}

Tensor dequantise(Tensor codes, const Shape& block, const BlockScales& affine, DType type) {
  Tensor level = cast(codes, type);
  if (affine.zero) level = level - spread_over_blocks(cast(*affine.zero, type), codes.shape(), block);
  const DType scaled = wider(type, affine.scale.dtype());
  return cast(cast(level, scaled) * spread_over_blocks(cast(affine.scale, scaled), codes.shape(), block),
              type);
}

double smallest_normal(DType type) {
  if (type == DType::f64) return DBL_MIN;
  return type == DType::f16 ? 0x1p-14 : FLT_MIN;
}

}  // namespace ingot
