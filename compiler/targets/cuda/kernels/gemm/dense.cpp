// Matrix products of floats. Each call picks by its size between ingot's own kernels and cuBLASLt.
#include "compiler/ops/composites/matmul.h"
#include "compiler/targets/cuda/kernels/alignment.h"
#include "compiler/targets/cuda/kernels/gemm/times.h"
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

// The lowered operands have one batch axis.
class MatrixKernel : public LibraryKernel {
 protected:
  explicit MatrixKernel(std::string_view name) : LibraryKernel(name, Matmul::kind) {}

  Tensors call_with_packed_weights(const Application& product, const Selection& selection) const {
    Tensor left = product.operand(Matmul::left), right = product.operand(Matmul::right);
    auto bias = product.optional_operand(Matmul::bias);
    if (right.rank() == 2 && selection.is_static(right) && !would_widen(right)) {
      if (is_half(left.dtype())) {
        left = padded_to_vectors(left, 1);
        right = padded_to_vectors(right, 0);
        const bool always_streams = left.size(0).range().high <= stream_8.rows;
        if (!always_streams && right.size(1).range().low >= selection.machines.costs().padded_gemm_columns) {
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
    return {slice(reshape(sums, with(result.shape(), last, right.size(-1))), last, 0, result.size(last))};
  }
};

GemmProblem problem_of(RoutineSource& source) {
  const Operand& left = source.operand(Matmul::left);
  return {source, left.sizes[0] * left.sizes[1], source.operand(Matmul::right).sizes[2], left.strides[1]};
}

// Exactly one row, and weights.
class Gemv final : public MatrixKernel {
 public:
  Gemv() : MatrixKernel("GEMV") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const Tensor left = product.operand(Matmul::left), right = product.operand(Matmul::right);
    if (left.rank() != 2 || !left.size(0).is(1)) return Declined{"it has more than one row"};
    if (!is_half(left.dtype())) return Declined{"it is not of 16-bit floats"};
    if (!selection.is_static(right) || would_widen(right))
      return Declined{"its right operand is not weights of its type"};
    const int64_t fewest = std::max<int64_t>(selection.machines.costs().streamed_gemv_weights, 1);
    if (!right.size(0).is_constant() || right.numel().range().low < fewest)
      return Declined{"it has few weights"};
    return call_with_packed_weights(product, selection);
  }

  Contract contract(const Node& /*node*/) const override {
    const Demand row{.is_dense = true, .only_if = starts_aligned};
    return {.operands = {row, {.innermost_axis = 1, .is_dense = true, .only_if = starts_aligned}},
            .takes_epilogue = true,
            .has_batch_axes = true,
            .pairs_columns = true,
            .takes_prologue = true};
  }

  void emit(RoutineSource& source) const override { print_streaming(problem_of(source), stream_1); }
};

class Gemm final : public MatrixKernel {
 public:
  Gemm() : MatrixKernel("GEMM") {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    const Tensor left = product.operand(Matmul::left);
    if (!is_float(left.dtype())) return Declined{"it is not of floats"};
    if (left.size(-2).range().high <= 1)
      return Declined{
          "one row reads each weight once, which a generated reduction does as fast, and with fusion"};
    if (has_tiny_matrices(product, selection.machines.costs().tiny_gemm))
      return Declined{"its matrices are tiny, or one term deep"};
    return call_with_packed_weights(product, selection);
  }

  Contract contract(const Node& /*node*/) const override {
    const Demand matrices{.is_dense = true, .also_accepts = is_matrix};
    return {.operands = {matrices, matrices, {.is_dense = true, .only_if = starts_aligned}},
            .takes_epilogue = true,
            .has_batch_axes = true,
            .pairs_columns = true};
  }

  void emit(RoutineSource& source) const override {
    const GemmProblem problem = problem_of(source);
    if (!suits_own_kernel(source))
      return GemmPrinter(source, problem.rows, problem.columns).print_by_library();
    Alternatives ways(source);
    add_streaming(ways, problem);
    add_ways_for_many_rows(ways, problem);
  }
};

}  // namespace

void add_streaming(Alternatives& ways, const GemmProblem& problem) {
  const bool has_many_weights =
      (problem.columns * problem.depth >= problem.source.machines().costs().streamed_weights).is_true();
  const bool has_few_columns =
      !problem.ends &&
      (2 * problem.columns < problem.source.machines().costs().multiprocessors * stream_64.columns).is_true();
  for (const StreamTiling& tiling : {stream_8, stream_32, has_few_columns ? stream_64_slim : stream_64}) {
    ways.add(problem.rows <= tiling.rows, [&] { print_streaming(problem, tiling); });
    if (!has_many_weights) return;
  }
}

void add_ways_for_many_rows(Alternatives& ways, const GemmProblem& problem) {
  GemmPrinter printer(problem.source, problem.rows, problem.columns);
  const GemmTimes times(problem);
  const bool library_does_all = printer.library_does_all();
  const Expr library = times.library(library_does_all), tiled = times.tiled();
  const Expr fits = problem.rows <= INT32_MAX;
  // It multiplies as fast as the library, so it gains only by saving a second kernel.
  if (!library_does_all && suits_persistent(problem)) {
    const PersistentTiling tiling = times.best_tiling();
    ways.add_for_warp_groups(fits && times.persistent(tiling) < min(library, tiled),
                             [&] { print_persistent(problem, tiling); });
  }
  ways.add(fits && tiled < library, [&] {
    if (problem.epilogue.parts() > 1) return print_streaming(problem, stream_64);
    printer.print_fused({small_tiles, medium_tiles}, {problem.depth});
  });
  ways.otherwise([&] { printer.print_by_library(); });
}

const Implementation& gemv() { return instance_of<Gemv>(); }
const Implementation& gemm() { return instance_of<Gemm>(); }

}  // namespace ingot::codegen::cuda
