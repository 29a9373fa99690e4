// Affine quantisation of plain tensors: to integers, back from them, and there and back at once.
#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

// A scale or zero point: one for the whole of `x`, or one for each position along the call's axis.
Value parameter_of(const Call& call, std::string_view name, Tensor x) {
  if (call[name].as<Tensor>() == nullptr) return call.has(name) ? call[name] : Value(Expr(0));
  if (!call.has("axis")) return reshape(call.tensor(name), {});
  expect_rank(x, 1, any_rank, "the input");
  return along_axis(call.tensor(name), call.axis("axis", x.rank()), x.rank());
}

// `x`, its scale and its zero point.
Values operands_of(const Call& call, Tensor x) {
  const bool is_plural = call.has("scales");
  return {x, parameter_of(call, is_plural ? "scales" : "scale", x),
          parameter_of(call, is_plural ? "zero_points" : "zero_point", x)};
}

// The values that survive quantisation, and whether each was within range.
Tensors fake_quantize(const Call& call) {
  const Tensor x = float_tensor(call, "self");
  const Values operands = operands_of(call, x);
  const int64_t low = call.integer("quant_min");
  const int64_t high = call.integer("quant_max");
  const bool is_fractional = call.has("axis") && is_float(call.tensor("zero_point").dtype());
  const auto level = [&](const Exprs& v) {
    const Expr scaled = v[0] * (1 / v[1]);
    return is_fractional ? apply(Op::round, {scaled + v[2]}) : apply(Op::round, {scaled}) + v[2];
  };
  const DType type = compute_type(x.dtype());
  const Tensor values = pointwise(call.builder(), operands, type, [&](const Exprs& v) {
    return (choose(level(v) >= low, min(level(v), high), low) - v[2]) * v[1];
  });
  const Tensor is_within = pointwise(call.builder(), operands, type,
                                     [&](const Exprs& v) { return level(v) >= low && level(v) <= high; });
  return {reshape(cast(values, x.dtype()), x.shape()), reshape(is_within, x.shape())};
}

Tensor quantize(const Call& call) {
  Values operands = operands_of(call, widen(float_tensor(call, "input")));
  // Eager inverts the scale before it narrows it, and that decides which way a near tie rounds.
  const DType scale_type = call.has("axis") ? call.tensor("scales").dtype() : DType::f64;
  operands[1] = pointwise(call.builder(), {operands[1]}, scale_type, [](const Exprs& v) { return 1 / v[0]; });
  const int64_t low = call.integer("quant_min");
  const int64_t high = call.integer("quant_max");
  const Tensor levels = pointwise(call.builder(), operands, result_type(operands), [&](const Exprs& v) {
    return min(max(apply(Op::round, {v[0] * v[1]}) + v[2], low), high);
  });
  return cast(levels, call.dtype("dtype"));
}

Tensor dequantize(const Call& call) {
  const Values operands = operands_of(call, cast(call.tensor("input"), DType::f32));
  const Tensor values = pointwise(call.builder(), operands, result_type(operands),
                                  [](const Exprs& v) { return (v[0] - v[2]) * v[1]; });
  return cast(values, call.dtype_or("out_dtype", DType::f32));
}

void add_fake_quantisation(Registry& registry) {
  const std::string tensor = "Tensor self, Tensor scale, Tensor zero_point, int quant_min, int quant_max";
  const std::string channel =
      "Tensor self, Tensor scale, Tensor zero_point, int axis, int quant_min, int quant_max";
  const auto values = [](const Call& call) { return fake_quantize(call)[0]; };
  add_alike(registry, {"fake_quantize_per_tensor_affine", "fake_quantize_per_tensor_affine.tensor_qparams"},
            tensor, values);
  add_alike(registry, {"fake_quantize_per_channel_affine"}, channel, values);
  add_alike(registry, {"fake_quantize_per_tensor_affine_cachemask"}, tensor, fake_quantize);
  add_alike(registry, {"fake_quantize_per_channel_affine_cachemask"}, channel, fake_quantize);
}

// The operators that PyTorch 2's export quantisation leaves in a program.
void add_decomposed(Registry& registry, std::string_view name, std::string_view keywords,
                    const Function& function) {
  const auto add = [&](std::string_view form, std::string_view parameters) {
    registry.add(fmt::format("quantized_decomposed::{}_{}(Tensor input, {}, int quant_min, int quant_max, "
                             "ScalarType dtype{}) -> Tensor",
                             name, form, parameters, keywords),
                 function);
  };
  add("per_tensor", "float scale, int zero_point");
  add("per_tensor.tensor", "Tensor scale, Tensor zero_point");
  add("per_channel", "Tensor scales, Tensor? zero_points, int axis");
}

}  // namespace

void add_quantisation(Registry& registry) {
  add_fake_quantisation(registry);
  add_decomposed(registry, "quantize", "", quantize);
  add_decomposed(registry, "dequantize", ", *, ScalarType? out_dtype=None", dequantize);
}

}  // namespace ingot::aten
