#include "compiler/targets/cuda/kernels/convolution/channels_last.h"

#include <algorithm>

#include "compiler/targets/cuda/kernels/alignment.h"

namespace ingot::codegen::cuda {

Axes channels_last_order(size_t rank) {
  Axes order = identity_order(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Contract channels_last_contract(const Node& node, Demand::Test input_test, const Demand& weight) {
  return {.operands = {{.innermost_axis = 1, .only_if = input_test}, weight},
          .result_order = channels_last_order(node.shape.size()),
          .takes_epilogue = true};
}

std::optional<Declined> unless_fixed(Tensor weight) {
  if (std::ranges::all_of(weight.shape(), [](Expr size) { return fixed(size) > 0; })) return std::nullopt;
  return Declined{"its weight is empty or of dynamic size"};
}

ConvolutionProblem with_aligned_groups(ConvolutionProblem problem) {
  const Expr channels = problem.weight.size(1);
  problem.weight = padded_to_vectors(problem.weight, 1);
  const Expr padded = problem.weight.size(1);
  if (same(padded, channels)) return problem;
  const Tensor x = problem.input;
  problem.input = x.builder().map(with(x.shape(), 1, problem.groups * padded), [&](const Index& i) {
    const Expr channel = i[1] % padded;
    return when(channel < channels, x.at(with(i, 1, i[1] / padded * channels + channel)), real(0, x.dtype()));
  });
  return problem;
}

Patches patches_of(const RoutineSource& source, const Shape& window) {
  const step::LibraryCall& call = source.library_call();
  const auto& convolution = call.operation<Convolution>();
  const Window moves = convolution.window(call.composite);
  const Operand& input = source.operand(Convolution::input);
  Patches patches{
      .channels = input.sizes[1] / convolution.groups(), .groups = convolution.groups(), .image_axis = 0};
  size_t axis = window.size();
  for (PatchAxis* each : {&patches.x, &patches.y, &patches.z}) {
    if (axis-- == 0) break;
    *each = {.pitch = input.strides[axis + 2],
             .size = input.sizes[axis + 2],
             .output = call.result().sizes[axis + 2],
             .window = window[axis],
             .stride = moves.stride[axis],
             .dilation = moves.dilation[axis],
             .padding = moves.padding_before[axis]};
  }
  return patches;
}

}  // namespace ingot::codegen::cuda
