#include "compiler/ops/quantisation/microscaling.h"

#include <array>
#include <cmath>

#include "compiler/ops/checks.h"
#include "compiler/ops/quantisation/affine.h"
#include "compiler/ops/shapes/bit_casts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// For |x| <= 6.
Expr round_to_float4(Expr x) {
  const auto number = [](double value) { return real(value, DType::f32); };
  const Expr step = select(abs(x) < 2, number(0.5), select(abs(x) < 4, number(1), number(2)));
  return apply(Op::round, {x / step}) * step;
}

Expr exponent_for(Expr largest, const SmallFloat& element, ScaleRounding rounding) {
  const auto log2 = [](Expr x) { return apply(Op::log2, {cast(x, DType::f64)}); };
  const Expr exponent = rounding == ScaleRounding::up
                            ? apply(Op::ceil, {cast(log2(largest / element.largest), DType::f32)})
                            : cast(floor(log2(largest)) - std::floor(std::log2(element.largest)), DType::f32);
  return min(max(exponent, -127), 127);
}

}  // namespace

Tensor unpack_float4(Tensor bytes) {
  expect(bytes.dtype() == DType::u8 && bytes.rank() > 0, "4-bit floats must come in pairs, as uint8");
  static constexpr std::array<float, 16> values{0,    0.5,  1,  1.5,  2,  3,  4,  6,
                                                -0.F, -0.5, -1, -1.5, -2, -3, -4, -6};
  Builder& builder = bytes.builder();
  const Tensor table = builder.constant(Bytes::of(values), DType::f32, {values.size()});
  const int last = bytes.rank() - 1;
  return builder.map(with(bytes.shape(), last, 2 * bytes.size(last)), [&](const Index& i) {
    const Expr pair = bytes.at(with(i, last, i[last] / 2));
    return table.at({cast(bit_field(pair, i[last] % 2, 4), DType::index)});
  });
}

Tensor unswizzle_scales(Tensor scales, Expr rows, Expr columns) {
  const Tensor tiles = reshape(scales, {ceil_div(rows, 128), ceil_div(columns, 4), 32, 4, 4});
  return view(tiles, {rows, columns}, [](const Index& i) {
    return Index{i[0] / 128, i[1] / 4, i[0] % 32, i[0] % 128 / 32, i[1] % 4};
  });
}

Tensor round_to_microscaled(Tensor x, const SmallFloat& element, Expr block, ScaleRounding rounding) {
  expect_rank(x, 1, any_rank, "the input");
  const Shape blocks = with(Shape(x.rank(), 1), x.rank() - 1, block);
  const Tensor wide = cast(x, DType::f32);
  const Tensor largest =
      reduce_blocks(Reducer::max, elementwise(wide, [](Expr v) { return abs(v); }), blocks);
  const Tensor scales = elementwise(largest, [&](Expr value) {
    const Expr exponent = exponent_for(value, element, rounding);
    return cast(apply(Op::exp2, {exponent}), DType::f8e8m0);
  });
  return elementwise(wide, spread_over_blocks(scales, x.shape(), blocks), [&](Expr value, Expr stored) {
    const Expr scale = cast(stored, DType::f32);
    const Expr level =
        min(max(value / max(scale, smallest_normal(DType::f32)), -element.largest), element.largest);
    return cast(element.type ? cast(level, *element.type) : round_to_float4(level), x.dtype()) *
           cast(scale, x.dtype());
  });
}

}  // namespace ingot
