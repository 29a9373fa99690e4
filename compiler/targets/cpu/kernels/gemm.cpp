// Matrix products: with weights that are packed at compile time, and with two computed matrices.
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/matmul.h"
#include "compiler/targets/cpu/kernels/packing.h"

namespace ingot::codegen::cpu {
namespace {

Tensor with_two_batch_axes(Tensor x) {
  x = cast(x, DType::f32);
  while (x.rank() < 4) x = unsqueeze(x, 0);
  const Shape& shape = x.shape();
  return reshape(x, {product({shape.begin(), shape.end() - 3}), x.size(-3), x.size(-2), x.size(-1)});
}

// The constant matrix that `right` is, or repeats along its batch axes.
std::optional<Tensor> shared_weight(Tensor right, const Selection& selection) {
  if (!right.size(-2).is_constant() || !right.size(-1).is_constant()) return std::nullopt;
  const Index axes = axes_of(right.shape());
  const Tensor base = base_of(right);
  if (!selection.is_static(base)) return std::nullopt;
  const Expr element = base.at(index_in(base, right, axes).value_or(Index()));
  const Index matrix_axes(axes.end() - 2, axes.end());
  const Expr first = substitute(element, matrix_axes, Index(2, 0));
  if (first.has_axis() || !collect(element, Op::symbol).empty()) return std::nullopt;
  return right.builder().map({right.size(-2), right.size(-1)},
                             [&](const Index& i) { return substitute(element, matrix_axes, i); });
}

class GemmBase : public LibraryKernel {
 protected:
  explicit GemmBase(std::string_view name) : LibraryKernel(name, Matmul::kind) {}

  Tensors multiply(const Application& product, Tensor right) const {
    const Tensor left = with_two_batch_axes(product.operand(Matmul::left));
    const Shape& shape = product.result().shape();
    const Tensor sums = call(product.builder(), {product.composite().operation, {left.id(), right.id()}},
                             with(left.shape(), 3, shape.back()), DType::f32)[0];
    return {finish_matmul(product, reshape(sums, shape))};
  }
};

// The right operand is [1, panels, depth, panel_width].
class PackedGemm final : public GemmBase {
 public:
  PackedGemm() : GemmBase("packed GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    if (!computes_in_float32(product.result())) return not_float32;
    const auto weight = shared_weight(product.operand(Matmul::right), selection);
    if (!weight) return Declined{"its right operand is not one constant matrix"};
    return multiply(product, packed(unsqueeze(transpose(*weight, 0, 1), 0)));
  }

  Contract contract(const Node& /*node*/) const override {
    return {.operands = {Demand{}}, .takes_epilogue = true, .has_batch_axes = true};
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "matmul_packed",
                  {{"left", source.view(source.operand(Matmul::left))},
                   {"packed", source.address(source.operand(Matmul::right))},
                   {"columns", source.scalar(source.call().result().sizes.back())},
                   {"result", source.result()}});
  }
};

class Gemm final : public GemmBase {
 public:
  Gemm() : GemmBase("GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    if (!computes_in_float32(product.result())) return not_float32;
    if (has_tiny_matrices(product, selection.machines.costs().tiny_gemm))
      return Declined{"its matrices are tiny, or one term deep"};
    return multiply(product, with_two_batch_axes(product.operand(Matmul::right)));
  }

  Contract contract(const Node& /*node*/) const override {
    return {.operands = {Demand{}, Demand{}}, .takes_epilogue = true, .has_batch_axes = true};
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "matmul",
                  {{"left", source.view(source.operand(Matmul::left))},
                   {"right", source.view(source.operand(Matmul::right))},
                   {"result", source.result()}});
  }
};

}  // namespace

const Implementation& packed_gemm() { return instance_of<PackedGemm>(); }
const Implementation& gemm() { return instance_of<Gemm>(); }

}  // namespace ingot::codegen::cpu
