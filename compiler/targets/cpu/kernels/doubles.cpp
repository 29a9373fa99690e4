// Products and convolutions in float64.
#include "compiler/graph/compose.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/targets/cpu/call_source.h"
#include "kernels/cpu/packing.h"

namespace ingot::codegen::cpu {
namespace {

constexpr Declined not_float64{"it is not in float64"};

Tensor as_batches(Tensor x) {
  return reshape(x, {1, product({x.shape().begin(), x.shape().end() - 2}), x.size(-2), x.size(-1)});
}

// The node's one scalar says whether the right operand is packed.
class DoubleGemm final : public LibraryKernel {
 public:
  DoubleGemm() : LibraryKernel("float64 GEMM", Matmul::kind) {}

  Lowered lower(const Application& product, const Selection& selection) const override {
    if (product.result().dtype() != DType::f64) return not_float64;
    const Tensor left = as_batches(product.operand(Matmul::left)), right = product.operand(Matmul::right);
    if (has_tiny_matrices(product, selection.machines.costs().tiny_gemm) || (right.size(-1) <= 2).is_true())
      return Declined{"its matrices are tiny, or would leave the vectors nearly empty"};
    const bool packs = right.rank() == 2 && selection.is_static(right);
    if (!packs && (left.size(-2) <= 4).is_true())
      return Declined{"its few rows would not repay packing the other matrix"};
    const prim::Composite node{product.composite().operation,
                               {left.id(), (packs ? in_panels(right) : as_batches(right)).id()},
                               {boolean(packs)}};
    const Tensor sums = call(product.builder(), node, with(left.shape(), 3, right.size(-1)), DType::f64)[0];
    return Tensors{finish_matmul(product, reshape(sums, product.result().shape()))};
  }

  Contract contract(const Node& node) const override {
    const Demand rows{.innermost_axis = 3};
    const bool is_packed = node.as<prim::Composite>()->scalars[0].is_true();
    return {.operands = {rows, is_packed ? Demand{.is_dense = true} : rows},
            .takes_epilogue = true,
            .has_batch_axes = true};
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "double_matmul",
                  {{"left", source.view(source.operand(Matmul::left))},
                   {"right", source.view(source.operand(Matmul::right))},
                   {"is_packed", source.scalar(source.call().composite.scalars[0])},
                   {"columns", source.scalar(source.call().result().sizes.back())},
                   {"result", source.result()}});
  }

 private:
  static Tensor in_panels(Tensor x) {
    constexpr int64_t width = ingot::cpu::panel_width / 2;
    return stored(x.builder().map({1, ceil_div(x.size(1), width), x.size(0), width}, [&](const Index& i) {
      const Expr column = i[1] * width + i[3];
      return when(column < x.size(1), x.at({i[2], column}), real(0, DType::f64));
    }));
  }
};

// One product for each group, of the windows with the filters.
class DoubleConvolution final : public Implementation {
 public:
  DoubleConvolution() : Implementation("float64 convolution", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& /*selection*/) const override {
    auto problem = ConvolutionProblem::of(convolution);
    if (problem.input.dtype() != DType::f64) return not_float64;
    const Expr groups = problem.groups, filters = problem.weight.size(0) / groups,
               channels = problem.weight.size(1);
    if ((filters < 4).is_true()) return Declined{"its groups have too few filters"};
    if (problem.groups > 1 && (channels <= 8).is_true()) return Declined{"its groups have too few channels"};
    const int last = problem.input.rank() - 1, space = last - 1;
    problem.input = move_axis(stored(move_axis(problem.input, 1, last)), last, 1);
    const Shape places = without(problem.result_shape(), 1);
    const Tensor weights = move_axis(problem.weight, 1, last);
    const Shape depth = without(weights.shape(), 0);
    const Tensor windows =
        stored(convolution.builder().map(joined(inserted(places, 0, groups), depth), [&](const Index& i) {
          return problem.input_at(i[1], i[0] * channels + i.back(), std::span(i).subspan(2, space),
                                  std::span(i).subspan(2 + space, space));
        }));
    const Shape batch = groups.is(1) ? Shape() : Shape{groups};
    const Tensor right = reshape(weights, joined(batch, {filters, product(depth)}));
    const Tensor sums = batched_matmul(reshape(windows, joined(batch, {product(places), product(depth)})),
                                       transpose(right, right.rank() - 2, right.rank() - 1));
    const Tensor by_place = move_axis(reshape(sums, joined(inserted(places, 0, groups), {filters})), 0, last);
    const Tensor all = reshape(by_place, joined(places, {problem.weight.size(0)}));
    return Tensors{with_filter_bias(move_axis(all, last, 1), problem.bias, DType::f64)};
  }
};

}  // namespace

const Implementation& double_gemm() { return instance_of<DoubleGemm>(); }
const Implementation& double_convolution() { return instance_of<DoubleConvolution>(); }

}  // namespace ingot::codegen::cpu
