#include "compiler/passes/quantised/byte_product.h"

#include "compiler/graph/compose.h"
#include "compiler/passes/quantised/values.h"

namespace ingot {

std::optional<ByteProduct> ByteProduct::of(const Coding& weights, DType result) {
  constexpr int64_t most_depth = 1 << 16;  // The sums stay within int32.
  if (weights.code.dtype() != DType::u8 || weights.table || weights.order || !weights.scale.is_null() ||
      !weights.offset.is_null() || !weights.zero.is(int64_t{1} << (weights.bits - 1)) ||
      (is_float(result) && weights.bits < 8) || weights.depth > most_depth)
    return std::nullopt;
  Coding coding = weights;
  coding.code = cast(weights.code, DType::i8) - (1 << (weights.bits - 1));
  coding.bits = 8;
  coding.zero = {};
  return ByteProduct(coding);
}

Tensor ByteProduct::finish(Tensor sums, int column_axis, const QuantisedOperand& input, DType type,
                           int centre) const {
  Builder& builder = sums.builder();
  const auto at_sums = [&](Expr part) {
    return part.is_null() ? part
                          : substitute(part, without(axes_of(input.codes.shape()), column_axis),
                                       without(axes_of(sums.shape()), column_axis));
  };
  const Expr zero = at_sums(input.zero), scale = at_sums(input.scale);
  const Tensor totals =
      builder.reduce(Reducer::sum, {coding_.columns}, {coding_.depth},
                     [&](const Index& i, const Index& k) { return cast(weight(k[0], i[0]), DType::i32); });
  const Tensor scales = builder.map({coding_.columns}, [&](const Index& i) {
    return coding_.column_scale.is_null() ? real(1, DType::f32) : coding_.at(coding_.column_scale, 0, i[0]);
  });
  const Interval zeros = range_by_value(builder.graph(), zero);
  const DType exact = !is_float(type) || (zeros.low >= 0 && zeros.high < 256) ? DType::i32 : DType::f64;
  return builder.map(sums.shape(), [&](const Index& i) {
    const Expr column = i[column_axis];
    const Expr sum =
        cast(cast(sums.at(i), exact) - cast(zero - centre, exact) * cast(totals.at({column}), exact), type);
    if (!is_float(type)) return sum;
    return (scale.is_null() ? sum : sum * scale) * scales.at({column});
  });
}

}  // namespace ingot
