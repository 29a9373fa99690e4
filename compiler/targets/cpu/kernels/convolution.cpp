// Convolutions. The kernels take two axes of space and channels last; one or three axes are reshaped to two.
#include "compiler/ops/composites/convolution.h"

#include "compiler/graph/compose.h"
#include "compiler/targets/cpu/kernels/packing.h"

namespace ingot::codegen::cpu {
namespace {

constexpr Declined too_thin{"its channels and filters would leave the vectors nearly empty"};

// The outputs along the first axis join the batch, and the taps along it join each group's channels.
ConvolutionProblem planes_of(const ConvolutionProblem& volume) {
  const auto& [input, weight, bias, window, groups] = volume;
  const Shape images{input.size(0), volume.result_shape()[2]},
      channels{groups, weight.size(2), weight.size(1)};
  const Tensor unfolded = input.builder().map(
      {images[0], images[1], input.size(3), input.size(4), channels[0], channels[1], channels[2]},
      [&](const Index& i) {
        const Expr plane = i[1] * window.stride[0] + i[5] * window.dilation[0] - window.padding_before[0];
        const Expr element = input.at({i[0], i[4] * weight.size(1) + i[6], plane, i[2], i[3]});
        return when(plane >= 0 && plane < input.size(2), element, real(0, DType::f32));
      });
  const Tensor planes =
      reshape(stored(unfolded), {product(images), input.size(3), input.size(4), product(channels)});
  return {.input = move_axis(planes, 3, 1),
          .weight = reshape(transpose(weight, 1, 2), {weight.size(0), weight.size(1) * weight.size(2),
                                                      weight.size(3), weight.size(4)}),
          .window = {{window.stride[1], window.stride[2]},
                     {window.dilation[1], window.dilation[2]},
                     without(window.padding_before, 0),
                     without(window.padding_after, 0)},
          .groups = groups};
}

class PlanarConvolution : public LibraryKernel {
 public:
  Contract contract(const Node& /*node*/) const override {
    return {.operands = {{.innermost_axis = 1}}, .result_order = {0, 2, 3, 1}, .takes_epilogue = true};
  }

 protected:
  explicit PlanarConvolution(std::string_view name) : LibraryKernel(name, Convolution::kind) {}

  // Puts the input and the weight into the kernel's form.
  virtual void arrange(ConvolutionProblem& planar) const = 0;

  Tensors convolve_planes(const Application& convolution) const {
    auto problem = ConvolutionProblem::of(convolution);
    const auto bias = std::exchange(problem.bias, {});
    problem.input = cast(problem.input, DType::f32);
    const Shape& shape = convolution.result().shape();
    const bool is_volume = shape.size() == 5;
    problem = is_volume ? planes_of(problem) : problem.with_two_axes();
    const Shape planar = problem.result_shape();
    arrange(problem);
    Tensor sums = call(convolution.builder(), problem.composite(), planar, DType::f32)[0];
    if (is_volume) sums = transpose(reshape(sums, {shape[0], shape[2], shape[1], shape[3], shape[4]}), 1, 2);
    return {with_filter_bias(reshape(sums, shape), bias, convolution.result().dtype())};
  }

  // A cpu::Window. The weight's axes from `first_tap` on are the window's.
  static std::string window_text(CallSource& source, size_t first_tap) {
    const step::LibraryCall& call = source.call();
    const Window window = call.operation<Convolution>().window(call.composite);
    const Shape& weight = source.operand(Convolution::weight).sizes;
    return designated({{"size", source.array({weight[first_tap], weight[first_tap + 1]})},
                       {"stride", source.array({window.stride[0], window.stride[1]})},
                       {"padding", source.array(window.padding_before)},
                       {"dilation", source.array({window.dilation[0], window.dilation[1]})},
                       {"output", source.array({call.result().sizes[2], call.result().sizes[3]})}});
  }

  static std::string input_text(CallSource& source) {
    return source.view(source.operand(Convolution::input), {0, 2, 3, 1});
  }
};

// The weight is [channels / groups, window..., channels].
class DepthwiseConvolution final : public PlanarConvolution {
 public:
  DepthwiseConvolution() : PlanarConvolution("depthwise convolution") {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (!computes_in_float32(problem.input)) return not_float32;
    // Several such groups fit in one vector.
    const int64_t width = problem.weight.size(1).as_int().value_or(0);
    const bool is_square =
        problem.weight.size(0).is(problem.groups * width) && (width == 2 || width == 4 || width == 8);
    if (problem.groups == 1 || (width != 1 && !is_square))
      return Declined{"it has no groups of 1, 2, 4 or 8 channels"};
    if (problem.input.rank() > 4) return Declined{"it has three axes of space"};
    if (is_thin(problem, selection.machines.costs())) return too_thin;
    return convolve_planes(convolution);
  }

  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    return approximate_count(joined(result, without(operands[Convolution::weight], 3)));
  }

  void emit(CallSource& source) const override {
    const Operand& weight = source.operand(Convolution::weight);
    source.invoke(library_header, "depthwise_convolution",
                  {{"input", input_text(source)},
                   {"weights", source.address(weight)},
                   {"window", window_text(source, 1)},
                   {"result", source.result()},
                   {"neighbours", source.scalar(weight.sizes[0])}});
  }

 private:
  void arrange(ConvolutionProblem& planar) const override {
    if (planar.weight.size(1).is(1)) {  // Each of a channel's filters gets a copy of it.
      const Expr filters = planar.weight.size(0);
      planar.input = view(planar.input, with(planar.input.shape(), 1, filters),
                          [&](const Index& i) { return with(i, 1, i[1] / max(filters / planar.groups, 1)); });
    }
    planar.weight = stored(cast(move_axis(planar.weight, 0, 3), DType::f32));
  }
};

// The weight is [groups, panels, window..., channels / groups, panel_width].
class GemmConvolution final : public PlanarConvolution {
 public:
  GemmConvolution() : PlanarConvolution("GEMM convolution") {}

  Lowered lower(const Application& convolution, const Selection& selection) const override {
    const auto problem = ConvolutionProblem::of(convolution);
    if (!computes_in_float32(problem.input)) return not_float32;
    if (problem.groups > 1 && problem.weight.size(1).is(1)) return Declined{"each group has one channel"};
    if (is_thin(problem, selection.machines.costs())) return too_thin;
    return convolve_planes(convolution);
  }

  Expr work(const Operation& /*operation*/, const std::vector<Shape>& operands,
            const Shape& result) const override {
    const Shape& weight = operands[Convolution::weight];
    return approximate_count(joined(result, {weight.begin() + 2, weight.end() - 1}));
  }

  void emit(CallSource& source) const override {
    source.invoke(library_header, "convolution",
                  {{"input", input_text(source)},
                   {"packed", source.address(source.operand(Convolution::weight))},
                   {"filters", source.scalar(source.call().result().sizes[1])},
                   {"groups", source.scalar(source.call().operation<Convolution>().groups())},
                   {"window", window_text(source, 2)},
                   {"result", source.result()}});
  }

 private:
  void arrange(ConvolutionProblem& planar) const override {
    const Shape& shape = planar.weight.shape();
    planar.weight = packed(reshape(move_axis(planar.weight, 1, 3),
                                   {planar.groups, shape[0] / planar.groups, shape[2], shape[3], shape[1]}));
  }
};

}  // namespace

const Implementation& depthwise_convolution() { return instance_of<DepthwiseConvolution>(); }
const Implementation& gemm_convolution() { return instance_of<GemmConvolution>(); }

}  // namespace ingot::codegen::cpu
