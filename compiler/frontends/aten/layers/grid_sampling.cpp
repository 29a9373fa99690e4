// Sampling an image at given coordinates: on a grid, such as an affine map's, or under a deformed window.
#include "compiler/ops/images/grid_sampling.h"

#include "compiler/frontends/aten/layers/windows.h"

namespace ingot::aten {
namespace {

// The enumerators are in the order of eager's numbers.
GridOptions grid_options_of(const Call& call) {
  const int64_t sampling = call.integer("interpolation_mode");
  const int64_t outside = call.integer("padding_mode");
  expect(sampling >= 0 && sampling <= 2 && outside >= 0 && outside <= 2,
         "unknown interpolation or padding mode");
  return {static_cast<Sampling>(sampling), static_cast<Outside>(outside), call.flag("align_corners")};
}

Slide slide_along(const Call& call, char axis, Expr size) {
  const auto argument = [&](std::string_view name) { return call.integer(fmt::format("{}_{}", name, axis)); };
  expect(argument("stride") > 0 && argument("dilation") > 0, "strides and dilations must be positive");
  return {size, argument("stride"), argument("pad"), argument("dilation")};
}

Deformation deformation_of(const Call& call) {
  return {call.tensor("offset"), call.flag("use_mask") ? std::optional(call.tensor("mask")) : std::nullopt,
          call.integer("offset_groups")};
}

Tensor deform_conv2d(const Call& call) {
  const Tensor weight = call.tensor("weight");
  expect_rank(weight, 4, 4, "weight");
  const Slides slides{slide_along(call, 'h', weight.size(2)), slide_along(call, 'w', weight.size(3))};
  return deformable_convolution(call.tensor("input"),
                                {weight, call.tensor("bias"), slides, call.integer("groups")},
                                deformation_of(call));
}

}  // namespace

void add_grid_sampling(Registry& registry) {
  for (const char* name : {"grid_sampler", "grid_sampler_2d", "grid_sampler_3d"}) {
    registry.add(fmt::format("{}(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
                             "bool align_corners) -> Tensor",
                             name),
                 [](const Call& call) {
                   return grid_sample(call.tensor("input"), call.tensor("grid"), grid_options_of(call));
                 });
  }
  registry.add("affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
               [](const Call& call) {
                 return affine_grid(call.tensor("theta"), call.sizes("size"), call.flag("align_corners"));
               });
  registry.add(
      "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, "
      "SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, "
      "SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor",
      deform_conv2d);
}

}  // namespace ingot::aten
