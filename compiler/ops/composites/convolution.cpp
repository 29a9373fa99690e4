#include "compiler/ops/composites/convolution.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/graph/batching.h"
#include "compiler/graph/compose.h"
#include "compiler/graph/requirements.h"
#include "compiler/support/error.h"
#include "compiler/support/machine.h"

namespace ingot {
namespace {

Expr padded_size(const ConvolutionProblem& problem, int axis) {
  return problem.input.size(axis + 2) + problem.window.padding_before[axis] +
         problem.window.padding_after[axis];
}

Expr reach(const ConvolutionProblem& problem, int axis) {
  return (problem.weight.size(axis + 2) - 1) * problem.window.dilation[axis] + 1;
}

void require_consistent(const ConvolutionProblem& problem) {
  const auto& [input, weight, bias, window, groups] = problem;
  Builder& builder = input.builder();
  require_same_type(input, weight);
  const auto space = static_cast<size_t>(input.rank() - 2);
  const auto is_positive = [](int64_t value) { return value > 0; };
  if (input.rank() < 3 || weight.rank() != input.rank() || window.stride.size() != space ||
      window.dilation.size() != space || window.padding_before.size() != space ||
      window.padding_after.size() != space || groups < 1 ||
      !std::ranges::all_of(window.stride, is_positive) ||
      !std::ranges::all_of(window.dilation, is_positive) || (bias && bias->rank() != 1)) {
    throw UserError("the ranks, strides, dilations or groups of a convolution do not fit together");
  }
  builder.require_equal(input.size(1), weight.size(1) * groups,
                        "the channels of a convolution's input and weight");
  builder.require(weight.size(0) % groups == 0,
                  {"{} filters cannot form {} groups", {weight.size(0), groups}});
  for (int axis = 0; axis < input.rank() - 2; ++axis) {
    const Expr span = reach(problem, axis), padded = padded_size(problem, axis);
    builder.require(span <= padded,
                    {"a convolution's window of {} exceeds its padded input of {}", {span, padded}});
  }
  if (bias) builder.require_equal(bias->size(0), weight.size(0), "the numbers of biases and of filters");
}

}  // namespace

Window Convolution::window(const prim::Composite& node) const {
  const auto middle = node.scalars.begin() + std::ssize(stride_);
  return {stride_, dilation_, {node.scalars.begin(), middle}, {middle, middle + std::ssize(stride_)}};
}

std::string Convolution::attributes() const {
  return fmt::format("stride={} dilation={} groups={}", fmt::join(stride_, "x"), fmt::join(dilation_, "x"),
                     groups_);
}

Tensors Convolution::compose(const Application& convolution) const {
  const auto problem = ConvolutionProblem::of(convolution);
  const DType type = compute_type(problem.input.dtype());
  // Filters go last, where the vectors run when channels are last.
  const Tensor filters = stored(move_axis(problem.weight, 0, problem.weight.rank() - 1));
  const Expr filters_in_group = filters.size(-1) / groups_;
  const Shape taps = without(filters.shape(), filters.rank() - 1);
  const auto term = [&](const Index& i, const Index& tap) {
    const Expr channel = i[1] / filters_in_group * taps[0] + tap[0];
    const Expr element = problem.input_at(i[0], channel, std::span(i).subspan(2), std::span(tap).subspan(1));
    return cast(element, type) * cast(filters.at(joined(tap, {i[1]})), type);
  };
  const Tensor result = convolution.result();
  return {with_filter_bias(result.builder().reduce(Reducer::sum, result.shape(), taps, term), problem.bias,
                           result.dtype())};
}

Tensors Convolution::batched_with_shared_weights(const Application& one, Tensor first) const {
  const Tensor result = one.result(), images = with_joined_batches(first);
  prim::Composite node = one.composite();
  node.operands[input] = images.id();
  const Tensor all =
      one.builder().composite(node, with(result.shape(), 0, images.size(0)), result.dtype())[0];
  return {reshape(all, inserted(result.shape(), 0, first.size(0)))};
}

Expr Convolution::work(const std::vector<Shape>& operands, const Shape& result) const {
  return approximate_count(joined(result, without(operands[weight], 0)));
}

ConvolutionProblem ConvolutionProblem::of(const Application& convolution) {
  const auto& operation = convolution.operation<Convolution>();
  return {.input = convolution.operand(Convolution::input),
          .weight = convolution.operand(Convolution::weight),
          .bias = convolution.optional_operand(Convolution::bias),
          .window = operation.window(convolution.composite()),
          .groups = operation.groups()};
}

Shape ConvolutionProblem::result_shape() const {
  Shape shape{input.size(0), weight.size(0)};
  for (int axis = 0; axis < input.rank() - 2; ++axis)
    shape.push_back((padded_size(*this, axis) - reach(*this, axis)) / window.stride[axis] + 1);
  return shape;
}

prim::Composite ConvolutionProblem::composite() const {
  prim::Composite node{.operation = std::make_shared<Convolution>(window, groups),
                       .operands = {input.id(), weight.id()},
                       .scalars = joined(window.padding_before, window.padding_after)};
  if (bias) node.operands.push_back(bias->id());
  return node;
}

ConvolutionProblem ConvolutionProblem::with_two_axes() const {
  if (input.rank() > 3) return *this;
  const Window planar{{1, window.stride[0]},
                      {1, window.dilation[0]},
                      {0, window.padding_before[0]},
                      {0, window.padding_after[0]}};
  return {unsqueeze(input, 2), unsqueeze(weight, 2), bias, planar, groups};
}

Expr ConvolutionProblem::input_at(Expr image, Expr channel, std::span<const Expr> position,
                                  std::span<const Expr> tap) const {
  Index source{image, channel};
  Expr is_inside = boolean(true);
  for (int axis = 0; axis < input.rank() - 2; ++axis) {
    source.push_back(position[axis] * window.stride[axis] + tap[axis] * window.dilation[axis] -
                     window.padding_before[axis]);
    is_inside = is_inside && source.back() >= 0 && source.back() < input.size(axis + 2);
  }
  return when(is_inside, input.at(source), integer(0, input.dtype()));
}

Tensor convolve(ConvolutionProblem problem, Rounding rounding) {
  require_consistent(problem);
  const DType operands = problem.input.dtype(), type = sum_type(operands, rounding);
  if (problem.bias) problem.bias = cast(*problem.bias, operands);
  // Where nothing is rounded, a separate addition is the same, and is free to fuse with its readers.
  const auto later_bias = type == compute_type(type) ? std::exchange(problem.bias, {}) : std::nullopt;
  const Tensor sums = problem.input.builder().composite(problem.composite(), problem.result_shape(), type)[0];
  return with_filter_bias(sums, later_bias, type);
}

Tensor with_filter_bias(Tensor sums, const std::optional<Tensor>& bias, DType type) {
  if (!bias) return cast(sums, type);
  return sums.builder().map(sums.shape(), [&](const Index& i) {
    return cast(sums.at(i) + cast(bias->at({i[1]}), sums.dtype()), type);
  });
}

bool has_few_taps(const ConvolutionProblem& problem) {
  return (product(without(problem.weight.shape(), 1)) <= 2 * problem.weight.size(1)).is_true();
}

bool suits_taps(const ConvolutionProblem& problem, int64_t most_filters) {
  const Shape& weight = problem.weight.shape();
  const Expr taps = product(without(without(weight, 0), 0));
  return problem.groups == 1 && (weight[0] <= most_filters && weight[1] >= 16 && taps >= 3).is_true() &&
         has_few_taps(problem) &&
         std::ranges::all_of(problem.window.stride, [](int64_t step) { return step == 1; });
}

Tensor convolve_by_taps(const ConvolutionProblem& problem, DType type) {
  const auto& [input, weight, bias, window, groups] = problem;
  const Shape taps = without(without(weight.shape(), 0), 0);
  const Expr filters = weight.size(0), channels = weight.size(1), count = product(taps);
  const Shape space = without(without(input.shape(), 0), 0);
  const Tensor rows =
      reshape(move_axis(cast(weight, DType::f32), 1, weight.rank() - 1), {filters * count, channels});
  const Tensor planes = reshape(cast(input, DType::f32), {input.size(0), channels, product(space)});
  const Tensor terms =
      reshape(batched_matmul(broadcast_to(rows, inserted(rows.shape(), 0, input.size(0))), planes),
              joined(joined({input.size(0), filters}, taps), space));
  const Tensor sums = input.builder().reduce(
      Reducer::sum, problem.result_shape(), taps, [&](const Index& i, const Index& tap) {
        Index place = joined({i[0], i[1]}, tap);
        Expr is_inside = boolean(true);
        for (size_t axis = 0; axis < taps.size(); ++axis) {
          place.push_back(i[2 + axis] + tap[axis] * window.dilation[axis] - window.padding_before[axis]);
          is_inside = is_inside && place.back() >= 0 && place.back() < space[axis];
        }
        return when(is_inside, terms.at(place), real(0, DType::f32));
      });
  return with_filter_bias(sums, bias, type);
}

bool is_thin(const ConvolutionProblem& problem, const Costs& costs) {
  return (problem.weight.size(0) <= costs.thin_filters && problem.weight.size(1) <= costs.thin_channels)
      .is_true();
}

}  // namespace ingot
