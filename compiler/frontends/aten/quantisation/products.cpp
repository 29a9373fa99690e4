// Products with packed 4-bit weights, and of 8-bit floats.
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/frontends/aten/quantisation/column_blocks.h"
#include "compiler/ops/quantisation/affine.h"
#include "compiler/ops/shapes/bit_casts.h"

namespace ingot::aten {
namespace {

Expr nibble(Expr word, Expr position) { return bit_field(word, position, 4); }

// `codes` are [columns, depth], and each group has a scale and an offset.
Value multiply_int4(const Call& call, Tensor codes) {
  const Tensor x = float_tensor(call, "self"), factors = float_tensor(call, "qScaleAndZeros");
  const Shape block{1, call.size("qGroupSize")}, counts = count_blocks(call.builder(), codes.shape(), block);
  require_shape(factors, {counts[1], counts[0], 2}, "qScaleAndZeros");
  const auto factor = [&](int which) {
    return spread_over_blocks(cast(transpose(pick(factors, 2, which), 0, 1), DType::f32), codes.shape(),
                              block);
  };
  const Tensor levels = elementwise(codes, [](Expr code) { return cast(code, DType::f32) - 8; });
  return linear(x, cast(levels * factor(0) + factor(1), x.dtype()), {});
}

Value int4_for_cpu(const Call& call) {
  const Tensor packed = call.tensor("mat2");
  expect(packed.dtype() == DType::u8 && packed.rank() == 2, "mat2 must be a matrix of uint8");
  Builder& builder = call.builder();
  const int64_t columns = builder.require_static(packed.size(0), "the weight's columns");
  const int64_t depth = 2 * builder.require_static(packed.size(1), "the weight's depth");
  const int64_t group = call.integer("qGroupSize");
  expect(columns % 2 == 0 && group > 0 && depth % group == 0, "the weight's sizes do not suit its groups");
  const ColumnBlocks blocks =
      find_column_blocks(packed, call.tensor("qScaleAndZeros"), columns, depth, group);
  const Tensor bytes = flattened(packed);
  return multiply_int4(call, builder.map({columns, depth}, [&](const Index& i) {
    const Expr is_whole = i[0] < columns - columns % blocks.width;
    const auto whole = blocks.place(i[0], i[1], columns, depth, true),
               rest = blocks.place(i[0], i[1], columns, depth, false);
    return nibble(bytes.at({select(is_whole, whole.first, rest.first)}),
                  select(is_whole, whole.second, rest.second));
  }));
}

// [columns / 8, runs of the depth, lanes, words], as a warp feeds them to the tensor cores.
Value int4_for_cuda(const Call& call) {
  const Tensor packed = call.tensor("mat2");
  expect(packed.dtype() == DType::i32 && packed.rank() == 4 && packed.size(2).is(32),
         "mat2 is not packed for a GPU");
  const Expr words = packed.size(3);
  return multiply_int4(
      call, call.builder().map({8 * packed.size(0), 32 * packed.size(1) * words}, [&](const Index& i) {
        const Expr word = i[1] / 32, lane = i[0] % 8 * 4 + i[1] % 8 / 2;
        return nibble(packed.at({i[0] / 8, word / words, lane, word % words}), i[1] % 32 / 8 + i[1] % 2 * 4);
      }));
}

Tensor scale_along(const Call& call, std::string_view name, const Shape& vector) {
  const Tensor scale = cast(float_tensor(call, name), DType::f32);
  if (scale.numel().is(1)) return reshape(scale, {});
  call.builder().require(
      scale.numel() == product(vector),
      {"a scale must have one value, or one for each of the {} rows or columns", {product(vector)}});
  return reshape(scale, vector);
}

Value scaled_mm(const Call& call) {
  const Tensor left = call.tensor("self"), right = call.tensor("mat2");
  expect(is_float8(left.dtype()) && is_float8(right.dtype()) && left.rank() == 2 && right.rank() == 2,
         "the operands must be matrices of float8");
  expect(!call.has("scale_result"), "scale_result is not supported");
  const DType type = call.dtype_or("out_dtype", left.dtype());
  const Rounding rounding = bit_width(type) <= 16 ? Rounding::later : Rounding::none;
  // bfloat16 holds every float8.
  Tensor sums = matmul(cast(left, DType::bf16), cast(right, DType::bf16), rounding) *
                scale_along(call, "scale_a", {left.size(0), 1}) *
                scale_along(call, "scale_b", {1, right.size(1)});
  if (const auto bias = call.optional_tensor("bias")) sums = sums + cast(*bias, DType::f32);
  return cast(sums, type);
}

}  // namespace

void add_quantised_products(Registry& registry) {
  const std::string_view packed = "Tensor self, Tensor mat2, int qGroupSize, Tensor qScaleAndZeros";
  add_alike(registry, {"_weight_int4pack_mm_for_cpu"}, packed, int4_for_cpu);
  add_alike(registry, {"_weight_int4pack_mm"}, packed, int4_for_cuda);
  add_alike(registry, {"_scaled_mm"},
            "Tensor self, Tensor mat2, Tensor scale_a, Tensor scale_b, Tensor? bias=None, Tensor? "
            "scale_result=None, "
            "ScalarType? out_dtype=None, bool use_fast_accum=False",
            scaled_mm);
}

}  // namespace ingot::aten
