// The gradients of layer and group normalisation, which are part of Core ATen.
#include "compiler/frontends/aten/shape_operators.h"

namespace ingot::aten {
namespace {

// Both norms see their input as [samples, groups, channels, positions], and normalise each sample's group.
Tensors norm_gradients(const Call& call, const Shape& shape, const Shape& weight_shape) {
  const DType type = call.tensor("input").dtype();
  const DType wide = compute_type(type);
  expect(is_float(type), "the input must hold floats");
  const auto argument = [&](std::string_view name, const Shape& sizes) {
    return reshape(cast(call.tensor(name), wide), sizes);
  };
  const Tensor gradient = argument("grad_out", shape);
  const Tensor inverse_deviation = argument("rstd", {shape[0], shape[1], 1, 1});
  const Tensor normal =
      (argument("input", shape) - argument("mean", inverse_deviation.shape())) * inverse_deviation;
  const Tensor weighted =
      call.has("weight") ? gradient * argument("weight", {shape[1], shape[2], 1}) : gradient;
  const auto mean = [&](Tensor x) {
    return elementwise(reduce(Reducer::sum, x, {2, 3}, KeepDim::yes),
                       [&](Expr sum) { return sum / cast(shape[2] * shape[3], wide); });
  };
  const Tensor of_input = (weighted - mean(weighted) - normal * mean(weighted * normal)) * inverse_deviation;
  const auto by_channel = [&](Tensor x) {
    const Tensor sums = reshape(reduce(Reducer::sum, x, {0, 3}, KeepDim::no), weight_shape);
    return cast(sums, call.has("weight") ? call.tensor("weight").dtype() : type);
  };
  return {reshape(cast(of_input, type), call.tensor("input").shape()), by_channel(gradient * normal),
          by_channel(gradient)};
}

}  // namespace

void add_norm_gradients(Registry& registry) {
  registry.add(
      "native_layer_norm_backward(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor mean, "
      "Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      [](const Call& call) {
        const Shape normalized = call.sizes("normalized_shape");
        return norm_gradients(call, {call.tensor("mean").numel(), 1, product(normalized), 1}, normalized);
      });
  registry.add(
      "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, Tensor? weight, "
      "SymInt N, SymInt C, SymInt HxW, int group, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
      [](const Call& call) {
        const int64_t groups = call.integer("group");
        expect(groups > 0, "the number of groups must be positive");
        return norm_gradients(call, {call.size("N"), groups, call.size("C") / groups, call.size("HxW")},
                              {call.size("C")});
      });
}

}  // namespace ingot::aten
