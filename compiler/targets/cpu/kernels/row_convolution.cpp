// Convolutions of few filters, for images that lie plane by plane and then stay so.
#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/ops/subscripts.h"
#include "compiler/targets/cpu/call_source.h"
#include "compiler/targets/cpu/kernels/packing.h"

namespace ingot::codegen::cpu {
namespace {

// The kernel has three axes of space, so `missing` goes before those of `values`, which start at `first`.
Exprs with_three_axes(Exprs values, int first, Expr missing) {
  values.insert(values.begin() + first, first + 3 - values.size(), missing);
  return values;
}

class RowConvolution final : public LibraryKernel {
 public:
  RowConvolution() : LibraryKernel("convolution along rows", Convolution::kind) {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const Costs& costs = selection.machines.costs();
    const auto problem = ConvolutionProblem::of(convolution);
    const auto& [input, weight, bias, window, groups] = problem;
    const Shape& shape = convolution.result().shape();
    if (!computes_in_float32(input)) return not_float32;
    const auto is_one = [](int64_t step) { return step == 1; };
    if (input.rank() > 5 || !std::ranges::all_of(window.stride, is_one) ||
        !std::all_of(window.dilation.begin(), window.dilation.end() - 1, is_one))
      return Declined{"it has a stride, or dilation between rows"};
    const bool has_few_channels = (weight.size(1) <= 16).is_true();
    if (!(weight.size(0) <= groups * costs.row_filters).is_true())
      return Declined{"its groups have many filters"};
    if (!has_few_channels && has_few_taps(problem))
      return Declined{"a product would read its many channels once"};
    const Expr terms = product(without(weight.shape(), 0));
    if (same(terms, weight.size(1)) || (is_thin(problem, costs) && (terms <= costs.unrolled_terms).is_true()))
      return Declined{"its window is small"};
    const Expr plane = product(last_of(shape, std::min(input.rank() - 2, 2)));
    // Many taps of many channels repay a transposed copy.
    if ((has_few_channels && likely_contiguous_axis(input) != input.rank() - 1) ||
        (shape.back() < costs.row_width).is_true() || (plane < 4 * costs.row_width).is_true())
      return Declined{"its input has no long rows in memory"};
    prim::Composite node =
        ConvolutionProblem{cast(input, DType::f32), cast(weight, DType::f32), {}, window, groups}.composite();
    node.operation = std::make_shared<Convolution>(window, groups, std::nullopt);
    const Tensor sums = call(convolution.builder(), node, shape, DType::f32)[0];
    return Tensors{with_filter_bias(sums, bias, convolution.result().dtype())};
  }

  Contract contract(const Node& node) const override {
    return {.operands = {{.innermost_axis = static_cast<int>(node.shape.size()) - 1}},
            .takes_epilogue = true};
  }

  void emit(CallSource& source) const override {
    const step::LibraryCall& call = source.call();
    const Operand &input = source.operand(Convolution::input), &weight = source.operand(Convolution::weight);
    const Window window = call.operation<Convolution>().window(call.composite);
    const auto space_of = [&](const Shape& sizes) {
      return source.array(last_of(with_three_axes(sizes, 2, 1), 3));
    };
    source.invoke(library_header, "row_convolution",
                  {{"input", source.address(input)},
                   {"sizes", source.array(with_three_axes(input.sizes, 2, 1))},
                   {"strides", source.array(with_three_axes(input.strides, 2, 0))},
                   {"weights", source.address(weight)},
                   {"filters", source.scalar(weight.sizes[0])},
                   {"groups", source.scalar(call.operation<Convolution>().groups())},
                   {"window", space_of(weight.sizes)},
                   {"padding", source.array(with_three_axes(window.padding_before, 0, 0))},
                   {"output", space_of(call.result().sizes)},
                   {"dilation", source.scalar(window.dilation.back())},
                   {"result", source.result()}});
  }
};

}  // namespace

const Implementation& row_convolution() { return instance_of<RowConvolution>(); }

}  // namespace ingot::codegen::cpu
