// The operators of PyTorch 2's export quantisation that choose scales from data, or apply them by rows and
// groups.
#include <cfloat>

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/quantisation/affine.h"

namespace ingot::aten {
namespace {

Shape row_of(Tensor x) {
  expect_rank(x, 1, any_rank, "the input");
  return with(Shape(x.rank(), 1), x.rank() - 1, x.size(-1));
}

Function choose_for_tensor(Mapping mapping) {
  return [mapping](const Call& call) {
    const Tensor x = flattened(widen(float_tensor(call, "input")));
    const Levels levels{call.integer("quant_min"), call.integer("quant_max")};
    auto [scale, zero] = choose_affine(x, x.shape(), mapping, levels, call.real("eps"));
    if (mapping == Mapping::symmetric)
      zero = full(call.builder(), {1}, call.dtype("dtype") == DType::u8 ? 128 : 0);
    return Tensors{cast(scale, DType::f64), cast(zero.value_or(scale), DType::i64)};
  };
}

Value choose_for_tokens(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  const Tensor largest =
      reduce_blocks(Reducer::max, elementwise(x, [](Expr v) { return abs(v); }), row_of(x));
  const Tensor scale = elementwise(x.dtype() == DType::f16 ? widen(largest) : largest,
                                   [](Expr v) { return max(v, 1e-5) / 127; });
  return Tensors{scale, zeros(call.builder(), scale.shape(), scale.dtype())};
}

// The zero point comes from the end of the range that it moves less.
Value choose_for_tokens_asymmetric(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  const Tensor scale = choose_affine(x, row_of(x), Mapping::asymmetric, {-128, 127}, FLT_EPSILON).scale;
  const Tensor zero = elementwise(
      {reduce_blocks(Reducer::min, x, row_of(x)), reduce_blocks(Reducer::max, x, row_of(x)), scale},
      [](const Exprs& v) {
        const Expr low = min(v[0], 0) / v[2], high = max(v[1], 0) / v[2];
        const Expr point = select((low + -128) + (high + 127) > 0, -128 - low, 127 - high);
        return cast(apply(Op::round, {min(max(point, -128), 127)}), DType::i64);
      });
  return Tensors{cast(scale, DType::f64), zero};
}

// The input, and the scale and zero point of each element.
Values operands_of(const Call& call) {
  const Tensor x = call.tensor("input");
  Shape block = row_of(x);
  if (call.has("group_size")) block.back() = min(call.size("group_size"), block.back());
  const auto spread = [&](std::string_view name) {
    return call.has(name) ? Value(spread_over_blocks(call.tensor(name), x.shape(), block)) : Value(Expr(0));
  };
  return {x, spread("scales"), spread("zero_points")};
}

Value promoted(const Call& call, const Value& a, const Value& b, const Binary& formula) {
  return pointwise(call.builder(), {a, b}, result_type({a, b}),
                   [&](const Exprs& v) { return formula(v[0], v[1]); });
}

Value quantize_blocks(const Call& call) {
  const Values operands = operands_of(call);
  const Value inverse = promoted(call, Expr(1), operands[1], std::divides<>());
  const Value level =
      promoted(call, promoted(call, operands[0], inverse, std::multiplies<>()), operands[2], std::plus<>());
  return elementwise(std::get<Tensor>(level), [&](Expr v) {
    return cast(min(max(apply(Op::round, {v}), call.integer("quant_min")), call.integer("quant_max")),
                call.dtype("dtype"));
  });
}

Value dequantize_blocks(const Call& call) {
  const Values operands = operands_of(call);
  const Value values = promoted(call, promoted(call, operands[0], operands[2], std::minus<>()), operands[1],
                                std::multiplies<>());
  return cast(std::get<Tensor>(values), call.dtype("output_dtype"));
}

}  // namespace

void add_dynamic_quantisation(Registry& registry) {
  const auto add = [&](std::string_view name, std::string_view parameters, std::string_view results,
                       const Function& function) {
    registry.add(fmt::format("quantized_decomposed::{}(Tensor input, {}) -> {}", name, parameters, results),
                 function);
  };
  const std::string pair = "(Tensor, Tensor)", levels = "int quant_min, int quant_max, ";
  add("choose_qparams.tensor", levels + "float eps, ScalarType dtype", pair,
      choose_for_tensor(Mapping::asymmetric));
  add("choose_qparams_symmetric.tensor", levels + "float eps, ScalarType dtype", pair,
      choose_for_tensor(Mapping::symmetric));
  add("choose_qparams_per_token", "ScalarType dtype", pair, choose_for_tokens);
  for (const char* name :
       {"choose_qparams_per_token_asymmetric", "_choose_qparams_per_token_asymmetric_impl"})
    add(name, "ScalarType dtype", pair, choose_for_tokens_asymmetric);
  const std::string operands = "Tensor scales, Tensor? zero_points, " + levels + "ScalarType dtype";
  const std::string grouped = operands + ", int group_size=128", output = ", ScalarType output_dtype=6";
  add("quantize_per_token", operands, "Tensor", quantize_blocks);
  add("quantize_per_channel_group", grouped, "Tensor", quantize_blocks);
  add("dequantize_per_token", operands + output, "Tensor", dequantize_blocks);
  add("dequantize_per_channel_group", grouped + output, "Tensor", dequantize_blocks);
}

}  // namespace ingot::aten
