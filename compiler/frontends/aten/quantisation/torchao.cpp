// torchao's operators, and those that stand for its microscaled tensors.
#include "compiler/expr/interval.h"
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/quantisation/affine.h"
#include "compiler/ops/quantisation/microscaling.h"

namespace ingot::aten {
namespace {

Levels levels_of(const Call& call, std::string_view type_name) {
  const DType type = call.dtype(type_name);
  expect(is_integer(type) && bit_width(type) <= 32, "quantised values must be integers of at most 32 bits");
  return {call.has("quant_min") ? call.integer("quant_min") : range_of(type).low,
          call.has("quant_max") ? call.integer("quant_max") : range_of(type).high};
}

BlockScales affine_of(const Call& call) {
  const auto zero = call.optional_tensor("zero_point");
  return {float_tensor(call, "scale"), zero && zero->numel().is(0) ? std::nullopt : zero};
}

Mapping mapping_named(const std::string& name) {
  if (name == "SYMMETRIC") return Mapping::symmetric;
  if (name == "SYMMETRIC_NO_CLIPPING_ERR") return Mapping::symmetric_unclipped;
  if (name == "ASYMMETRIC") return Mapping::asymmetric;
  throw UserError("the mapping {} is not supported", name);
}

Value choose_qparams_affine(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  const Shape block = call.sizes("block_size");
  const Mapping mapping = mapping_named(call.string("mapping_type"));
  const auto [scale, zero] = choose_affine(x, block, mapping, levels_of(call, "target_dtype"),
                                           call.has("eps") ? call.real("eps") : smallest_normal(x.dtype()));
  Shape shape;
  for (int i = 0; i < x.rank(); ++i) {
    if (call.flag("keepdim") || block[i].is(1) || !scale.size(i).is(1)) shape.push_back(scale.size(i));
  }
  const DType zero_type =
      call.dtype_or("zero_point_dtype", mapping == Mapping::asymmetric ? DType::i32 : x.dtype());
  return Tensors{reshape(cast(scale, call.dtype_or("scale_dtype", x.dtype())), shape),
                 reshape(cast(zero.value_or(scale), zero_type), shape)};
}

// The values of an external weight are not known, so only this promise lets it be stored in fewer bits.
Tensor within_levels(Tensor codes, Levels levels) {
  const auto* constant = base_of(codes).node().as<prim::Constant>();
  if (constant == nullptr || constant->keys.empty() || levels.high - levels.low >= 16) return codes;
  codes.builder().check(
      codes.shape(), [&](const Index& i) { return codes.at(i) >= levels.low && codes.at(i) <= levels.high; },
      [&](const Index& i) { return codes.at(i); },
      {"the quantised weight {} is not between {} and {}", {levels.low, levels.high}});
  return elementwise(codes, [&](Expr code) { return min(max(code, levels.low), levels.high); });
}

Value dequantize_affine(const Call& call) {
  Tensor codes = call.tensor("input");
  BlockScales affine = affine_of(call);
  if (is_integer(codes.dtype()) && call.has("quant_min")) {
    codes = within_levels(codes, levels_of(call, "input_dtype"));
    if (affine.zero && is_integer(affine.zero->dtype()))
      affine.zero = within_levels(*affine.zero, levels_of(call, "input_dtype"));
  }
  return dequantise(codes, call.sizes("block_size"), affine, call.dtype("output_dtype"));
}

void add_affine(Registry& registry) {
  const std::string levels = "Scalar? quant_min=None, Scalar? quant_max=None";
  const std::string operands = "Tensor input, SymInt[] block_size, Tensor scale, Tensor? zero_point, ";
  registry.add(
      "torchao::choose_qparams_affine(Tensor? input, str mapping_type, SymInt[] block_size, "
      "ScalarType target_dtype, " +
          levels +
          ", float? eps=None, ScalarType? scale_dtype=None, "
          "ScalarType? zero_point_dtype=None, bool keepdim=False) -> (Tensor, Tensor)",
      choose_qparams_affine);
  add_alike(registry, {"torchao::quantize_affine"}, operands + "ScalarType output_dtype, " + levels,
            [](const Call& call) {
              return quantise(float_tensor(call, "input"), call.sizes("block_size"), affine_of(call),
                              levels_of(call, "output_dtype"), call.dtype("output_dtype"));
            });
  add_alike(registry, {"torchao::dequantize_affine"},
            operands + "ScalarType input_dtype, " + levels + ", ScalarType output_dtype=6",
            dequantize_affine);
}

SmallFloat small_float(DType type) {
  expect(type == DType::f8e4m3 || type == DType::f8e5m2, "the type must be float8_e4m3fn or float8_e5m2");
  return {type, type == DType::f8e4m3 ? 448. : 57344.};
}

Value choose_scale_float8(const Call& call) {
  const Tensor x = float_tensor(call, "tensor");
  const Shape block = call.sizes("block_size");
  const Tensor largest = reduce_blocks(Reducer::max, elementwise(x, [](Expr v) { return abs(v); }),
                                       block.empty() ? x.shape() : block);
  const double limit = small_float(call.dtype_or("float8_dtype", DType::f8e4m3)).largest;
  const Tensor scale = elementwise(largest, [&](Expr value) {
    if (call.has("hp_value_lb")) value = max(value, call.real("hp_value_lb"));
    if (call.has("hp_value_ub")) value = min(value, call.real("hp_value_ub"));
    value = value / limit;
    if (call.dtype("scale_dtype") != DType::f32)
      value = apply(Op::exp2, {apply(Op::round, {apply(Op::log2, {value})})});
    return cast(value, DType::f32);
  });
  return block.empty() ? reshape(scale, {}) : scale;
}

// A scale that broadcasts, or that has one value for each block.
Tensor float8_scale(const Call& call, Tensor x) {
  const Tensor scale = cast(call.tensor("scale"), DType::f32);
  if (scale.rank() != x.rank()) return scale;
  Shape block;
  for (int i = 0; i < x.rank(); ++i)
    block.push_back(same(x.size(i), scale.size(i)) ? Expr(1) : x.size(i) / scale.size(i));
  return spread_over_blocks(scale, x.shape(), block);
}

void add_float8(Registry& registry) {
  add_alike(registry, {"torchao::choose_scale_float8"},
            "Tensor tensor, SymInt[] block_size, ScalarType? float8_dtype=None, ScalarType scale_dtype=6, "
            "float? hp_value_lb=None, float? hp_value_ub=None",
            choose_scale_float8);
  add_alike(registry, {"torchao::quantize_affine_float8_non_decomposed"},
            "Tensor tensor, Tensor scale, ScalarType? float8_dtype=None", [](const Call& call) {
              const Tensor x = cast(call.tensor("tensor"), DType::f32);
              const DType type = call.dtype_or("float8_dtype", DType::f8e4m3);
              const double largest = small_float(type).largest;
              return elementwise(x / float8_scale(call, x),
                                 [&](Expr v) { return cast(min(max(v, -largest), largest), type); });
            });
  add_alike(registry, {"torchao::dequantize_affine_float8_non_decomposed"},
            "Tensor tensor, Tensor scale, ScalarType output_dtype=6", [](const Call& call) {
              const Tensor x = cast(call.tensor("tensor"), DType::f32);
              return cast(x * float8_scale(call, x), call.dtype("output_dtype"));
            });
}

Value dequantise_microscaled(const Call& call) {
  const Tensor stored = call.tensor("elements");
  expect_rank(stored, 2, 2, "the weight");
  const Tensor elements = is_float(stored.dtype()) ? cast(stored, DType::f32) : unpack_float4(stored);
  const Shape block{1, call.size("block")}, counts = count_blocks(call.builder(), elements.shape(), block);
  Tensor scales = cast(float_tensor(call, "scales"), DType::f32);
  if (call.flag("is_swizzled")) scales = unswizzle_scales(scales, counts[0], counts[1]);
  scales = spread_over_blocks(scales, elements.shape(), block);
  if (const auto factor = call.optional_tensor("factor"))
    scales = scales * reshape(cast(*factor, DType::f32), {});
  return cast(elements * scales, call.dtype("dtype"));
}

Value microscaled(const Call& call) {
  const std::string &name = call.string("element"), &mode = call.string("scaling");
  if (mode != "rceil" && mode != "floor") throw UserError("the scaling mode '{}' is not supported", mode);
  const std::map<std::string, SmallFloat> elements{{"torch.float4_e2m1fn_x2", {std::nullopt, 6}},
                                                   {"torch.float8_e4m3fn", small_float(DType::f8e4m3)},
                                                   {"torch.float8_e5m2", small_float(DType::f8e5m2)}};
  if (!elements.contains(name)) throw UserError("activations of the type {} are not supported", name);
  return round_to_microscaled(float_tensor(call, "input"), elements.at(name), call.size("block"),
                              mode == "rceil" ? ScaleRounding::up : ScaleRounding::down);
}

}  // namespace

void add_torchao(Registry& registry) {
  add_affine(registry);
  add_float8(registry);
  add_alike(registry, {"ingot::dequantise_microscaled"},
            "Tensor elements, Tensor scales, Tensor? factor, int block, bool is_swizzled, ScalarType dtype",
            dequantise_microscaled);
  add_alike(registry, {"ingot::round_to_microscaled"}, "Tensor input, str element, int block, str scaling",
            microscaled);
}

}  // namespace ingot::aten
