// Quantisation, and the products of bytes. The formulas are those that passes/quantised reads.
#include "compiler/frontends/onnx/operators/quantisation.h"

#include <cmath>

#include "compiler/frontends/onnx/operators/conversions.h"
#include "compiler/frontends/onnx/operators/windows.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/products.h"
#include "compiler/ops/reductions/reductions.h"
#include "compiler/ops/shapes/bit_casts.h"

namespace ingot::onnx {
namespace {

// A scale or zero point for the whole of `x`, for each position along `axis`, or for each block along it.
Tensor spread(Tensor parameter, Tensor x, int64_t given_axis, int64_t block = 0) {
  if (parameter.rank() <= 1 && parameter.numel().is(1)) return reshape(parameter, {});
  expect_rank(x, 1, any_rank, "the input");
  const int axis = wrap_axis(given_axis, x.rank());
  if (block <= 0) return broadcast_to(along_axis(parameter, axis, x.rank()), x.shape());
  require_shape(parameter, with(x.shape(), axis, ceil_div(x.size(axis), block)), "a scale or zero point");
  return view(parameter, x.shape(), [&](const Index& i) { return with(i, axis, i[axis] / block); });
}

Tensor parameter_of(const Call& call, size_t position) {
  return spread(call.tensor(position), call.tensor(0), call.integer("axis", 1),
                call.integer("block_size", 0));
}

// `steps` are floats, in units of the scale.
Tensor quantised(Tensor steps, Tensor zero, StoredType element, bool saturates = true) {
  const DType type = element.held;
  expect(is_float8(type) || (is_integer(type) && element.bits <= 16),
         "the result must have 16 bits or fewer");
  const double levels = std::ldexp(1, element.bits), low = is_unsigned(type) ? 0 : -levels / 2;
  return elementwise(widen(steps), zero, [&](Expr step, Expr point) {
    if (is_float(type)) return convert(step + cast(point, step.dtype()), type, saturates);
    return cast(min(max(apply(Op::round, {step}) + cast(point, step.dtype()), low), low + levels - 1), type);
  });
}

StoredType element_in(const Value& value) {
  const DType type = value.tensor().dtype();
  return {type, value.bits != 0 ? value.bits : bit_width(type)};
}

Value quantise(const Call& call) {
  const int64_t stated = call.integer("output_dtype", 0);
  const StoredType element = call.has(2)   ? element_in(call.value(2))
                             : stated != 0 ? element_of(stated)
                                           : StoredType{DType::u8, 8};
  const DType scale_type = call.tensor(1).dtype();
  const DType precision = call.dtype("precision", is_half(scale_type) ? scale_type : DType::f32);
  expect(is_float(precision), "the precision must be that of a float");
  const Tensor steps = cast(call.tensor(0), precision) / cast(parameter_of(call, 1), precision);
  const Tensor zero = call.has(2) ? parameter_of(call, 2) : zeros(call.builder(), {}, DType::i8);
  return {quantised(steps, zero, element, call.flag("saturate", true)), element.bits < 8 ? element.bits : 0};
}

Tensor dequantise(const Call& call) {
  const auto zero = call.has(2) ? std::optional(parameter_of(call, 2)) : std::nullopt;
  return cast(dequantised(call.tensor(0), parameter_of(call, 1), zero),
              call.dtype("output_dtype", call.tensor(1).dtype()));
}

// The codes, the scale and the zero point.
Tensors quantised_by_range(Tensor x) {
  const Axes all = identity_order(x.rank());
  const Tensor low =
      elementwise(reduce(Reducer::min, x, all, KeepDim::no), [](Expr least) { return min(least, 0); });
  const Tensor scale =
      stored(elementwise(reduce(Reducer::max, x, all, KeepDim::no), low, [](Expr most, Expr least) {
        const Expr span = max(most, 0) - least;
        return choose(span == 0, 1, span / 255);
      }));
  const StoredType byte{DType::u8, 8};
  const Tensor zero = stored(
      quantised(elementwise(low / scale, std::negate<Expr>()), zeros(x.builder(), {}, DType::u8), byte));
  return {quantised(x / scale, zero, byte), scale, zero};
}

struct Codes {
  Tensor codes, zero;  // They broadcast.

  Tensor less_zero() const { return cast(codes, DType::i32) - cast(zero, DType::i32); }

  // Kernels take signed weights without a zero point. What is left is `shift`, the zero point less the
  // middle.
  Tensor centred(Tensor x) const {
    return elementwise(
        x, [&](Expr code) { return cast(code, DType::i32) - (codes.dtype() == DType::u8 ? 128 : 0); });
  }
  Tensor shift() const { return centred(zero); }
};

Codes codes_of(const Call& call, size_t position, size_t zero, int axis) {
  const Tensor codes = call.tensor(position, 1);
  expect(codes.dtype() == DType::u8 || codes.dtype() == DType::i8, "the operands must hold bytes");
  if (!call.has(zero)) return {codes, zeros(call.builder(), {}, codes.dtype())};
  const Tensor given = call.tensor(zero);
  require_same_type(codes, given);
  if (given.numel().is(1)) return {codes, reshape(given, {})};
  return {codes, given.rank() == 1 ? along_axis(given, wrap_axis(axis, codes.rank()), codes.rank()) : given};
}

// Whether all of a zero point's stored bytes are the middle code, as symmetric quantisation makes them.
bool is_centred(const Call& call, const Codes& weights) {
  if (const auto shifts = call.known(weights.shift()))
    return same(*shifts, Exprs(shifts->size(), integer(0, DType::i32)));
  const auto* constant = base_of(weights.zero).node().as<prim::Constant>();
  const char middle = weights.codes.dtype() == DType::u8 ? '\x80' : '\0';
  return constant != nullptr && constant->data.view().find_first_not_of(middle) == std::string_view::npos;
}

Tensor integer_product(const Call& call, const Codes& left, const Codes& right) {
  const Tensor rows = left.less_zero();
  if (right.codes.rank() != 2) return matmul(rows, right.less_zero());
  const Tensor sums = matmul(rows, right.centred(right.codes));
  if (is_centred(call, right)) return sums;
  return sums - sum(rows, {{rows.rank() - 1}, KeepDim::yes}) * flattened(right.shift());
}

// The input is padded with its zero point beforehand, since kernels take only a constant for that.
Tensor integer_convolution(const Call& call, const Codes& input, const Codes& weights) {
  ConvolutionProblem problem = convolution_problem(call, input.codes, weights.centred(weights.codes));
  const int rank = input.codes.rank();
  expect(input.zero.rank() == 0, "the input must have one zero point");
  const Tensor padded = pad(input.codes, joined({0, 0}, problem.window.padding_before),
                            joined({0, 0}, problem.window.padding_after), input.zero.at({}));
  problem.window.padding_before = problem.window.padding_after = Exprs(rank - 2, 0);
  problem.input = cast(stored(padded), DType::i32);
  const auto by_filter = [&](Tensor x) { return x.numel().is(1) ? x : along_axis(flattened(x), 1, rank); };
  const Tensor sums = convolve(problem) -
                      cast(input.zero, DType::i32) * by_filter(sum(problem.weight, {axis_range(1, rank)}));
  if (is_centred(call, weights)) return sums;

  const Shape groups = inserted(with(padded.shape(), 1, problem.weight.size(1)), 1, problem.groups);
  problem.input = sum(reshape(Codes{padded, input.zero}.less_zero(), groups), {{2}});
  problem.weight = full(call.builder(), with(with(problem.weight.shape(), 0, problem.groups), 1, 1),
                        integer(1, DType::i32));
  const Expr filters_in_group = max(sums.size(1) / problem.groups, 1);
  const Tensor totals = view(convolve(problem), sums.shape(),
                             [&](const Index& i) { return with(i, 1, i[1] / filters_in_group); });
  return sums - totals * by_filter(weights.shift());
}

// Inputs 6 and 7 are the result's scale and zero point.
Tensor requantised(const Call& call, Tensor sums, Tensor left_scale, Tensor right_scale) {
  const auto wide = [](Tensor x) { return cast(x, DType::f32); };
  return quantised(wide(sums) * (wide(left_scale) * wide(right_scale) / wide(reshape(call.floats(6), {}))),
                   reshape(call.tensor(7), {}), element_in(call.value(7)));
}

Tensor linear_product(const Call& call) {
  const Tensor sums = integer_product(call, codes_of(call, 0, 2, -2), codes_of(call, 3, 5, -1));
  const Tensor scale = call.floats(1);
  return requantised(call, sums, scale.rank() == 1 ? spread(scale, sums, -2) : scale, call.floats(4));
}

Tensor linear_convolution(const Call& call) {
  Tensor sums = integer_convolution(call, codes_of(call, 0, 2, 1), codes_of(call, 3, 5, 0));
  if (const auto bias = call.optional(8)) sums = sums + spread(cast(*bias, DType::i32), sums, 1);
  return requantised(call, sums, reshape(call.floats(1), {}), spread(call.floats(4), sums, 1));
}

Tensor to_floats(Tensor sums, Tensor left_scale, Tensor right_scale, std::optional<Tensor> bias) {
  const Tensor values =
      cast(sums, DType::f32) * (cast(left_scale, DType::f32) * cast(right_scale, DType::f32));
  return cast(bias ? values + cast(*bias, DType::f32) : values, left_scale.dtype());
}

// Along the last axis, the lowest bits first.
Tensor unpacked(Tensor bytes, Expr count, int64_t bits) {
  expect(bytes.dtype() == DType::u8 && bytes.rank() > 0, "packed codes must be uint8");
  expect(bits == 2 || bits == 4 || bits == 8, "codes must have 2, 4 or 8 bits");
  const int last = bytes.rank() - 1, in_byte = static_cast<int>(8 / bits);
  bytes.builder().require(count <= bytes.size(last) * in_byte,
                          {"{} bytes cannot hold {} codes", {bytes.size(last), count}});
  return bytes.builder().map(with(bytes.shape(), last, count), [&](const Index& i) {
    return bit_field(bytes.at(with(i, last, i[last] / in_byte)), i[last] % in_byte, static_cast<int>(bits));
  });
}

Tensor middle_code(const Call& call, int64_t bits) {
  return full(call.builder(), {}, integer(int64_t{1} << (bits - 1), DType::u8));
}

Tensor product_by_blocks(const Call& call) {
  const int64_t depth = call.count("K"), columns = call.count("N"), bits = call.count("bits", 4),
                block = call.count("block_size");
  call.ignore({"accuracy_level"});  // The input is never quantised.
  const auto by_column = [&](size_t position) {
    return reshape(call.tensor(position), {columns, call.tensor(position).numel() / columns});
  };
  const Tensor x = call.floats(0, 1), codes = unpacked(by_column(1), depth, bits);
  Tensor zero = middle_code(call, bits);
  if (call.has(3)) {
    const bool is_packed = call.tensor(3).dtype() == DType::u8;
    zero = spread(is_packed ? unpacked(by_column(3), ceil_div(Expr(depth), block), bits) : by_column(3),
                  codes, 1, block);
  }
  return linear(x, cast(dequantised(codes, spread(by_column(2), codes, 1, block), zero), x.dtype()),
                call.optional(5));
}

Tensor gather_by_blocks(const Call& call) {
  Tensor codes = call.tensor(0, 1);
  const Tensor indices = call.tensor(1), scales = call.floats(2, codes.rank(), codes.rank());
  const int axis = call.axis(codes.rank(), 1, "quantize_axis"),
            gathered = call.axis(codes.rank(), 0, "gather_axis");
  const int64_t block = call.count("block_size", 128), bits = call.count("bits", 4);
  auto zero = call.optional(3);
  const bool is_packed = call.value(0).bits == 0;
  if (is_packed) {
    codes = unpacked(codes, codes.size(-1) * 8 / bits, bits);
    if (zero) zero = unpacked(*zero, scales.size(-1), bits);
  }
  if (zero) zero = spread(*zero, codes, axis, block);
  if (!zero && is_packed) zero = middle_code(call, bits);
  expect_indices(indices);
  check_indices(indices, codes.size(gathered), Negative::wraps);
  return take_at(cast(dequantised(codes, spread(scales, codes, axis, block), zero), scales.dtype()), gathered,
                 indices, Negative::wraps);
}

}  // namespace

Tensor dequantised(Tensor codes, Tensor scale, std::optional<Tensor> zero) {
  expect(is_float(scale.dtype()), "a scale must be a float");
  const DType type = compute_type(scale.dtype());
  return (zero ? cast(codes, type) - cast(*zero, type) : cast(codes, type)) * widen(scale);
}

Tensor rounded_to_bytes(Tensor x) {
  const Tensors parts = quantised_by_range(widen(x));
  return cast(dequantised(parts[0], parts[1], parts[2]), x.dtype());
}

void add_quantisation(Registry& registry) {
  for (const char* name : {"QuantizeLinear", "com.microsoft.QuantizeLinear"}) registry.add(name, quantise);
  for (const char* name : {"DequantizeLinear", "com.microsoft.DequantizeLinear"})
    registry.add(name, dequantise);
  registry.add("DynamicQuantizeLinear",
               [](const Call& call) { return quantised_by_range(widen(call.floats(0))); });
  registry.add("MatMulInteger", [](const Call& call) {
    return integer_product(call, codes_of(call, 0, 2, -2), codes_of(call, 1, 3, -1));
  });
  registry.add("ConvInteger", [](const Call& call) {
    return integer_convolution(call, codes_of(call, 0, 2, 1), codes_of(call, 1, 3, 0));
  });
  registry.add("QLinearMatMul", linear_product);
  registry.add("QLinearConv", linear_convolution);
  registry.add("com.microsoft.MatMulIntegerToFloat", [](const Call& call) {
    return to_floats(integer_product(call, codes_of(call, 0, 4, -2), codes_of(call, 1, 5, -1)),
                     call.floats(2), call.floats(3), call.optional(6));
  });
  registry.add("com.microsoft.DynamicQuantizeMatMul", [](const Call& call) {
    const Tensors left = quantised_by_range(widen(call.floats(0, 1)));
    return to_floats(integer_product(call, {left[0], left[2]}, codes_of(call, 1, 3, -1)), left[1],
                     call.floats(2), call.optional(4));
  });
  registry.add("com.microsoft.MatMulNBits", product_by_blocks);
  registry.add("com.microsoft.GatherBlockQuantized", gather_by_blocks);
}

}  // namespace ingot::onnx
