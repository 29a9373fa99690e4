// Convolution in one to three dimensions, its transpose, and the same windows as columns.
#include "compiler/ops/images/convolutions.h"

#include "compiler/frontends/aten/layers/windows.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/ops/images/patches.h"

namespace ingot::aten {
namespace {

ConvolutionLayer layer_of(const Call& call) {
  const Tensor weight = call.tensor("weight");
  const auto* mode = call["padding"].as<std::string>();
  expect(!mode || *mode == "same" || *mode == "valid", "padding must be 'same', 'valid' or sizes");
  return {.weight = weight,
          .bias = call.optional_tensor("bias"),
          .slides = slides_of(call, last_of(weight.shape(), weight.rank() - 2)),
          .groups = call.integer("groups"),
          .pads_evenly = mode && *mode == "same"};
}

// The call's input as a batch, once it is known to suit the weight.
Tensor batch_of(const Call& call) {
  const Tensor input = call.tensor("input");
  const Tensor weight = call.tensor("weight");
  expect_rank(weight, 3, 5, "weight");
  expect_rank(input, weight.rank() - 1, weight.rank(), "input");
  expect(input.dtype() == weight.dtype(), "the input and the weight differ in type");
  expect(call.integer("groups") > 0, "the number of groups must be positive");
  return with_rank(input, weight.rank());
}

Tensor convolution(const Call& call, bool is_transposed) {
  const Tensor x = batch_of(call);
  const ConvolutionLayer layer = layer_of(call);
  const Tensor result =
      is_transposed ? transposed_convolution_of(x, layer, per_axis(call, "output_padding", x.rank() - 2))
                    : convolution_of(x, layer);
  return call.tensor("input").rank() == x.rank() ? result : pick(result, 0, 0);
}

// The gradients that nothing uses are dropped later, so `output_mask` is not needed.
Tensors convolution_backward(const Call& call) {
  const Tensor x = batch_of(call);
  const Tensor gradient = call.tensor("grad_output");
  expect_rank(gradient, x.rank(), x.rank(), "grad_output");
  return call.flag("transposed") ? transposed_convolution_gradients(gradient, x, layer_of(call))
                                 : convolution_gradients(gradient, x, layer_of(call));
}

// On [time, batch, channels], with a weight of [taps, channels, filters].
Tensor conv_tbc(const Call& call) {
  expect_rank(call.tensor("self"), 3, 3, "self");
  expect_rank(call.tensor("weight"), 3, 3, "weight");
  const Exprs padding{call.size("pad")};
  const Tensor result = convolve({permute(call.tensor("self"), {1, 2, 0}),
                                  permute(call.tensor("weight"), {2, 1, 0}),
                                  call.tensor("bias"),
                                  {{1}, {1}, padding, padding}});
  return permute(result, {2, 0, 1});
}

Slides unfolding_of(const Call& call) { return slides_of(call, per_axis(call, "kernel_size", 2)); }

}  // namespace

void add_convolutions(Registry& registry) {
  const Function plain = [](const Call& call) { return convolution(call, false); };
  for (const int rank : {1, 2, 3}) {
    const std::string head =
        fmt::format("(Tensor input, Tensor weight, Tensor? bias=None, SymInt[{}] stride=1", rank);
    const std::string dilation = fmt::format("SymInt[{}] dilation=1", rank);
    registry.add(fmt::format("conv{0}d{1}, SymInt[{0}] padding=0, {2}, SymInt groups=1) -> Tensor", rank,
                             head, dilation),
                 plain);
    registry.add(fmt::format("conv{}d.padding{}, str padding=\"valid\", {}, SymInt groups=1) -> Tensor", rank,
                             head, dilation),
                 plain);
    registry.add(fmt::format("conv_transpose{0}d{1}{2}, SymInt[{0}] padding=0, SymInt[{0}] output_padding=0, "
                             "SymInt groups=1, {3}) -> Tensor",
                             rank, rank == 1 ? "" : ".input", head, dilation),
                 [](const Call& call) { return convolution(call, true); });
  }
  registry.add(
      "_convolution_mode(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, str padding, "
      "SymInt[] dilation, SymInt groups) -> Tensor",
      plain);
  registry.add({"convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
                "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups) -> Tensor",
                "_convolution(Tensor input, Tensor weight, Tensor? bias, SymInt[] stride, SymInt[] padding, "
                "SymInt[] dilation, bool transposed, SymInt[] output_padding, SymInt groups, bool benchmark, "
                "bool deterministic, bool cudnn_enabled, bool allow_tf32) -> Tensor"},
               [](const Call& call) { return convolution(call, call.flag("transposed")); });
  registry.add(
      "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, SymInt[]? bias_sizes, "
      "SymInt[] stride, SymInt[] padding, SymInt[] dilation, bool transposed, SymInt[] output_padding, "
      "SymInt groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      convolution_backward);
  registry.add("conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor", conv_tbc);
  registry.add(
      "im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> Tensor",
      [](const Call& call) { return image_to_columns(call.tensor("self"), unfolding_of(call)); });
  registry.add(
      "col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, int[2] padding, "
      "int[2] stride) -> Tensor",
      [](const Call& call) {
        return columns_to_image(call.tensor("self"), unfolding_of(call), per_axis(call, "output_size", 2));
      });
}

}  // namespace ingot::aten
