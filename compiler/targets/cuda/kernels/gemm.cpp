// Matrix products of floats. Each call picks by its size between ingot's own kernel and cuBLASLt.
#include "compiler/ops/composites/matmul.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/gemm_printer.h"

namespace ingot::codegen::cuda {
namespace {

Tensor with_one_batch_axis(Tensor x) {
  const Shape& shape = x.shape();
  return reshape(x, {product({shape.begin(), shape.end() - 2}), x.size(-2), x.size(-1)});
}

// Rows or columns are dense and do not overlap, as cuBLAS wants.
bool is_matrix(const Operand& view, DType /*type*/) {
  const auto lies_along = [&](int inner, int outer) {
    return view.strides[inner].is(1) &&
           (view.sizes[outer].range().high <= 1 || (view.strides[outer] >= view.sizes[inner]).is_true());
  };
  return lies_along(2, 1) || lies_along(1, 2);
}

// Whether rows of `depth` elements are dense and aligned to 16 bytes.
bool has_aligned_rows(const Sizes& sizes, const Operand& operand, int depth_axis) {
  return operand.strides[depth_axis].is(1) && sizes.is_multiple(operand.sizes[depth_axis], 8) &&
         sizes.is_multiple(operand.offset, 8) && sizes.is_multiple(operand.strides[3 - depth_axis], 8);
}

bool suits_own_kernel(const RoutineSource& source) {
  const Operand& left = source.operand(Matmul::left);
  const Operand& right = source.operand(Matmul::right);
  const Expr depth = left.sizes[2];
  const Sizes sizes(source.routine());
  return is_half(source.type_of(left)) && left.sizes[0].is(1) && depth.is_constant() && !depth.is(0) &&
         has_aligned_rows(sizes, left, 2) && has_aligned_rows(sizes, right, 1) &&
         (right.sizes[2].is(1) || same(right.strides[2], depth));
}

// The operands have one batch axis.
class Gemm final : public LibraryKernel {
 public:
  Gemm() : LibraryKernel("GEMM", Matmul::kind) {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const Costs& costs = selection.machines.costs();
    Tensor left = product.operand(Matmul::left), right = product.operand(Matmul::right);
    if (!is_float(left.dtype())) return Declined{"it is not of floats"};
    if (left.size(-2).range().high <= 1)
      return Declined{
          "one row reads each weight once, which a generated reduction does as fast, and with fusion"};
    if (has_tiny_matrices(product, costs.tiny_gemm)) return Declined{"its matrices are tiny"};

    auto bias = product.optional_operand(Matmul::bias);
    if (right.rank() == 2 && selection.is_static(right)) {
      if (is_half(left.dtype())) {
        left = padded_to_vectors(left, 1);
        right = padded_to_vectors(right, 0);
        if (right.size(1).range().low >= costs.padded_gemm_columns) {
          right = padded_to_vectors(right, 1);
          if (bias) bias = padded_to_vectors(*bias, 0);
        }
      }
      right = stored_in_order(right, {1, 0});
    }
    const Tensor rows = with_one_batch_axis(left), result = product.result();
    prim::Composite node{product.composite().operation, {rows.id(), with_one_batch_axis(right).id()}};
    if (bias) node.operands.push_back(bias->id());
    const Tensor sums =
        call(product.builder(), node, with(rows.shape(), 2, right.size(-1)), result.dtype())[0];
    const int last = result.rank() - 1;
    return Tensors{
        slice(reshape(sums, with(result.shape(), last, right.size(-1))), last, 0, result.size(last))};
  }

  Contract contract(const Node& /*node*/) const override {
    const Demand matrices{.is_dense = true, .also_accepts = is_matrix};
    return {.operands = {matrices, matrices, {.is_dense = true, .only_if = starts_aligned}},
            .takes_epilogue = true,
            .has_batch_axes = true};
  }

  void emit(RoutineSource& source) const override {
    const Shape& left = source.operand(Matmul::left).sizes;
    const Expr rows = left[0] * left[1], depth = left[2], columns = source.operand(Matmul::right).sizes[2];
    GemmPrinter printer(source, rows, columns);
    if (!suits_own_kernel(source)) return printer.print_by_library();

    // cuBLASLt multiplies faster, which counts sooner where it needs no second kernel for the epilogue.
    const Costs& costs = source.machines().costs();
    const int64_t most = printer.library_does_all() ? costs.fused_gemm : costs.fused_gemm_saving_a_kernel;
    const Expr is_small = cast(rows, DType::f64) * cast(columns * depth, DType::f64) <= most;
    Printer& host = source.host();
    if (!is_small.is_false()) {
      host.open(fmt::format("if ({})", host.scalar(is_small)));
      printer.print_fused({small_tiles, medium_tiles}, {depth});
      host.close();
    }
    if (is_small.is_true()) return;
    host.open(is_small.is_false() ? "" : "else");
    printer.print_by_library();
    host.close();
  }
};

}  // namespace

const Implementation& gemm() { return instance_of<Gemm>(); }

}  // namespace ingot::codegen::cuda
