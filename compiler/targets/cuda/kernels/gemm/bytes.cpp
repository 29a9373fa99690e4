// Products of int8 with int8, and of float8 with float8. Few rows stream the weights, and more go to
// cuBLASLt.
#include "compiler/ops/composites/matmul.h"
#include "compiler/passes/quantised/affine_form.h"
#include "compiler/passes/quantised/byte_product.h"
#include "compiler/passes/quantised/values.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/gemm/problem.h"
#include "compiler/targets/cuda/kernels/gemm_printer.h"

namespace ingot::codegen::cuda {
namespace {

class ByteKernel : public LibraryKernel {
 public:
  Contract contract(const Node& /*node*/) const override {
    return {.operands = {{.is_dense = true, .only_if = starts_aligned},
                         {.innermost_axis = 1, .is_dense = true, .only_if = starts_aligned}},
            .takes_epilogue = true,
            .has_batch_axes = true,
            .pairs_columns = true};
  }

  void emit(RoutineSource& source) const override {
    const Operand& left = source.operand(Matmul::left);
    const GemmProblem problem(source, left.sizes[1], source.operand(Matmul::right).sizes[2], left.sizes[2]);
    const auto by_library = [&] { GemmPrinter(source, problem.rows, problem.columns).print_by_library(); };
    Alternatives ways(source);
    if (source.type_of(left) == DType::i8) {
      add_streaming(ways, problem);
      return ways.otherwise(by_library);
    }
    // Streaming converts both operands to float16, which outweighs reading them beyond these rows.
    for (const StreamTiling& tiling : {stream_8, stream_16})
      ways.add(problem.rows <= tiling.rows, [&] { print_streaming(problem, tiling); });
    ways.add_for_float8(by_library);
    ways.otherwise([&] { print_streaming(problem, stream_64); });
  }

 protected:
  explicit ByteKernel(std::string_view name) : LibraryKernel(name, Matmul::kind) {}

  static std::optional<Coding> weights_of(const Application& product, const Selection& selection) {
    const auto matrix = shared_matrix(product.operand(Matmul::right), selection.is_static);
    return matrix ? std::optional(read_coding(*matrix)) : std::nullopt;
  }

  // `weights` are [depth, columns]. cuBLASLt wants whole vectors along both.
  Tensor sums_of(const Application& product, Tensor codes, Tensor weights, DType type) const {
    const int last = codes.rank() - 1;
    const Tensor left = padded_to_vectors(
        reshape(codes, {1, ingot::product(without(codes.shape(), last)), codes.size(last)}), 2);
    const Tensor right =
        unsqueeze(stored_in_order(padded_to_vectors(padded_to_vectors(weights, 0), 1), {1, 0}), 0);
    const Tensor sums = call(product.builder(), {product.composite().operation, {left.id(), right.id()}},
                             with(left.shape(), 2, right.size(2)), type)[0];
    return slice(reshape(sums, with(codes.shape(), last, right.size(2))), last, 0, weights.size(1));
  }
};

class IntegerGemm final : public ByteKernel {
 public:
  IntegerGemm() : ByteKernel("integer GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    constexpr int centre = 128;  // Both operands must have signs.
    const Tensor left = product.operand(Matmul::left);
    const DType type = compute_type(left.dtype());
    if (type != DType::f32 && type != DType::i32) return Declined{"it computes in neither float32 nor int32"};
    const auto rows = read_quantised(left, {axes_of(left.shape()).back()});
    if (!rows) return Declined{"its left operand is not quantised to bytes"};
    const auto weights = weights_of(product, selection);
    const auto bytes = weights ? ByteProduct::of(*weights, type) : std::nullopt;
    if (!bytes) return Declined{"its right operand is not weights of int8, without groups or zero points"};
    const Tensor codes = elementwise(rows->codes, [](Expr code) { return cast(code ^ centre, DType::i8); });
    const Tensor right = product.builder().map({bytes->depth(), bytes->columns()},
                                               [&](const Index& i) { return bytes->weight(i[0], i[1]); });
    const Tensor sums = sums_of(product, codes, right, DType::i32);
    return Tensors{finish_matmul(product, bytes->finish(sums, left.rank() - 1, *rows, type, centre))};
  }
};

class Float8Gemm final : public ByteKernel {
 public:
  Float8Gemm() : ByteKernel("float8 GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const Tensor left = product.operand(Matmul::left);
    if (rounding_of(product.result().node(), left.dtype()) != Rounding::later)
      return Declined{"its sums need more bits than float8 tensor cores keep"};
    const Index axes = axes_of(left.shape());
    const auto is_bytes = [](const Node& node) { return is_float8(node.dtype) && !is_view(node); };
    Builder& builder = product.builder();
    const Expr code = narrowest(through_maps(builder.graph(), left.at(axes), is_bytes), left.dtype());
    const auto weights = weights_of(product, selection);
    if (!weights || code.dtype() != DType::f8e4m3 || weights->code.dtype() != DType::f8e4m3 ||
        !weights->is_codes_alone())
      return Declined{"it does not multiply e4m3 by weights of e4m3"};
    const Tensor codes = builder.map(left.shape(), [&](const Index& i) { return substitute(code, axes, i); });
    const Tensor right = builder.map({weights->depth, weights->columns},
                                     [&](const Index& i) { return weights->at(weights->code, i[0], i[1]); });
    return Tensors{sums_of(product, codes, right, DType::f32)};
  }
};

}  // namespace

const Implementation& integer_gemm() { return instance_of<IntegerGemm>(); }
const Implementation& float8_gemm() { return instance_of<Float8Gemm>(); }

}  // namespace ingot::codegen::cuda
