// Convolutions whose vectors run along an image's rows. Their results lie plane by plane.
#include <algorithm>

#include "compiler/graph/compose.h"
#include "compiler/ops/subscripts.h"
#include "compiler/targets/cpu/call_source.h"
#include "compiler/targets/cpu/kernels/convolution_shapes.h"
#include "compiler/targets/cpu/kernels/packing.h"

namespace ingot::codegen::cpu {
namespace {

// The kernel has three axes of space, so `missing` goes before those of `values`, which start at `first`.
Exprs with_three_axes(Exprs values, int first, Expr missing) {
  values.insert(values.begin() + first, first + 3 - values.size(), missing);
  return values;
}

constexpr Declined small_window{"its window is small"}, channels_last{"its input has no rows in memory"};

bool is_one(int64_t step) { return step == 1; }
bool has_rows(Tensor input) { return likely_contiguous_axis(input) == input.rank() - 1; }

bool is_pointwise(const ConvolutionProblem& problem) {
  return product(last_of(problem.weight.shape(), problem.weight.rank() - 2)).is(1);
}

bool is_one_formula(const ConvolutionProblem& problem, const Costs& costs) {
  return is_thin(problem, costs) &&
         (product(without(problem.weight.shape(), 0)) <= costs.unrolled_terms).is_true();
}

class AlongRows : public LibraryKernel {
 public:
  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const Costs& costs = selection.machines.costs();
    const auto problem = ConvolutionProblem::of(convolution);
    const auto& [input, weight, bias, window, groups] = problem;
    const Shape& shape = convolution.result().shape();
    if (!computes_in_float32(input)) return not_float32;
    if (input.rank() > 5) return Declined{"it has more than three axes of space"};
    if (const auto declined = unfit(problem, convolution.result(), selection)) return *declined;
    const Expr plane = product(last_of(shape, std::min(input.rank() - 2, 2)));
    if ((shape.back() < least_width(costs)).is_true() || (plane < 4 * costs.row_width).is_true())
      return Declined{"its rows are short"};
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
    const auto steps_of = [&](const std::vector<int64_t>& steps) {
      return source.array(with_three_axes({steps.begin(), steps.end()}, 0, 1));
    };
    source.invoke(library_header, function_,
                  {{"input", source.address(input)},
                   {"sizes", source.array(with_three_axes(input.sizes, 2, 1))},
                   {"strides", source.array(with_three_axes(input.strides, 2, 0))},
                   {"weights", source.address(weight)},
                   {"filters", source.scalar(weight.sizes[0])},
                   {"groups", source.scalar(call.operation<Convolution>().groups())},
                   {"window", space_of(weight.sizes)},
                   {"padding", source.array(with_three_axes(window.padding_before, 0, 0))},
                   {"output", space_of(call.result().sizes)},
                   {"stride", steps_of(window.stride)},
                   {"dilation", steps_of(window.dilation)},
                   {"result", source.result()}});
  }

 protected:
  AlongRows(std::string_view name, std::string_view function)
      : LibraryKernel(name, Convolution::kind), function_(function) {}

  virtual std::optional<Declined> unfit(const ConvolutionProblem& problem, Tensor result,
                                        const Selection& selection) const = 0;
  virtual int64_t least_width(const Costs& costs) const { return costs.row_width; }

 private:
  std::string_view function_;
};

class RowConvolution final : public AlongRows {
 public:
  RowConvolution() : AlongRows("convolution along rows", "row_convolution") {}

 private:
  std::optional<Declined> unfit(const ConvolutionProblem& problem, Tensor /*result*/,
                                const Selection& selection) const override {
    const Costs& costs = selection.machines.costs();
    const auto& [input, weight, bias, window, groups] = problem;
    if (!std::ranges::all_of(window.stride, is_one) ||
        !std::all_of(window.dilation.begin(), window.dilation.end() - 1, is_one))
      return Declined{"it has a stride, or dilation between rows"};
    if (!(weight.size(0) <= groups * costs.row_filters).is_true())
      return Declined{"its groups have many filters"};
    if (is_pointwise(problem) || is_one_formula(problem, costs)) return small_window;
    if ((weight.size(1) <= 16).is_true())
      return has_rows(input) ? std::nullopt : std::optional(channels_last);
    // Many taps of many channels repay a transposed copy.
    if (has_few_taps(problem)) return Declined{"a product would read its many channels once"};
    return std::nullopt;
  }
};

// For what would leave a product's tiles partly empty, or have it gather its windows in short runs.
class TapTableConvolution final : public AlongRows {
 public:
  TapTableConvolution() : AlongRows("convolution by a table of taps", "tap_table_convolution") {}

 private:
  int64_t least_width(const Costs& costs) const override { return costs.row_width / 2; }

  std::optional<Declined> unfit(const ConvolutionProblem& problem, Tensor result,
                                const Selection& selection) const override {
    const auto& [input, weight, bias, window, groups] = problem;
    const Expr channels = weight.size(1), filters = weight.size(0) / groups;
    const auto is_within = [](Expr size, int64_t most) { return (size <= most).is_true(); };
    if (is_one_formula(problem, selection.machines.costs())) return small_window;
    if (!has_rows(input)) {
      const bool is_narrow = channels.is(1) && groups > 1 ? !is_within(filters, 2)
                                                          : is_within(channels, 16) && is_within(filters, 12);
      const bool repays_transposing =
          is_narrow && !is_pointwise(problem) && !has_groups_within_vectors(problem);
      return repays_transposing ? std::nullopt : std::optional(channels_last);
    }
    const bool is_dense =
        std::ranges::all_of(window.stride, is_one) && std::ranges::all_of(window.dilation, is_one);
    if (is_dense && !is_pointwise(problem) && (channels >= 16 && filters >= 16).is_true())
      return Declined{"its groups fill a product's tiles"};
    if (is_within(filters, groups > 1 ? 16 : 12)) return std::nullopt;
    // Such as the terms of a transposed convolution, which are best added with their channels last.
    if (is_pointwise(problem) && std::ranges::all_of(window.stride, is_one) && !is_within(filters, 48))
      return Declined{"it is a plain product"};
    if (!is_within(channels, 16)) return Declined{"its groups have many filters and channels"};
    const bool has_short_runs = groups > 1 || (window.dilation.back() > 1 && is_within(channels, 4));
    if (has_short_runs || (is_within(channels, 12) && selection.is_last_composite(result)))
      return std::nullopt;
    return Declined{"later kernels want its channels last"};
  }
};

}  // namespace

const Implementation& row_convolution() { return instance_of<RowConvolution>(); }
const Implementation& tap_table_convolution() { return instance_of<TapTableConvolution>(); }

}  // namespace ingot::codegen::cpu
