#include "compiler/passes/cpu_convolution.h"

#include "compiler/passes/composed.h"
#include "compiler/passes/cpu_weights.h"

namespace ingot {
namespace {

// A convolution over two axes.
struct Planar {
  Tensor input, weight;
  prim::Window window;
  int64_t groups;
  Shape shape;
};

Planar planar_of_line(const Planar& line) {
  const prim::Window& window = line.window;
  return {unsqueeze(line.input, 2),
          unsqueeze(line.weight, 2),
          {{1, window.stride[0]},
           {1, window.dilation[0]},
           {0, window.padding_before[0]},
           {0, window.padding_after[0]}},
          line.groups,
          inserted(line.shape, 2, 1)};
}

// The outputs along the first axis join the batch, and the taps along it join each group's channels.
Planar planar_of_volume(const Planar& volume) {
  const auto& [input, weight, window, groups, shape] = volume;
  const Shape images{shape[0], shape[2]}, channels{groups, weight.size(2), weight.size(1)};
  const Tensor unfolded = input.builder().map(
      {images[0], images[1], input.size(3), input.size(4), channels[0], channels[1], channels[2]},
      [&](const Index& i) {
        const Expr plane = i[1] * window.stride[0] + i[5] * window.dilation[0] - window.padding_before[0];
        const Expr element = input.at({i[0], i[4] * weight.size(1) + i[6], plane, i[2], i[3]});
        return when(plane >= 0 && plane < input.size(2), element, real(0, DType::f32));
      });
  return {
      move_axis(reshape(stored(unfolded), {product(images), input.size(3), input.size(4), product(channels)}),
                3, 1),
      reshape(transpose(weight, 1, 2),
              {weight.size(0), weight.size(1) * weight.size(2), weight.size(3), weight.size(4)}),
      {{window.stride[1], window.stride[2]},
       {window.dilation[1], window.dilation[2]},
       without(window.padding_before, 0),
       without(window.padding_after, 0)},
      groups,
      {product(images), shape[1], shape[3], shape[4]}};
}

// The side of the tiles of Winograd's convolution, or 0 where the direct way is as good.
int winograd_tile(const Planar& conv) {
  constexpr int64_t least_channels = 16;  // With fewer, the transforms cost more than they save.
  const std::vector<int64_t> ones{1, 1};
  const Shape& weight = conv.weight.shape();
  if (conv.groups != 1 || !weight[2].is(3) || !weight[3].is(3) || conv.window.stride != ones ||
      conv.window.dilation != ones || min(weight[0], weight[1]).as_int() < least_channels) {
    return 0;
  }
  // Few tiles cannot repay reading transformed weights, which are 1.8 or 4 times as large.
  const Expr height = at_example(conv.shape[2]), width = at_example(conv.shape[3]);
  if (height.is_null() || width.is_null()) return 4;
  const auto tiles = [&](int side) {
    return (ceil_div(height, side) * ceil_div(width, side)).as_int().value_or(0);
  };
  constexpr int64_t least_tiles = 8;
  if (min(height, width).as_int() < 2) return 0;
  if (tiles(4) >= least_tiles && min(height, width).as_int() > 2) return 4;
  return tiles(2) >= least_tiles ? 2 : 0;
}

// Whether the groups are so narrow that several fit in one vector of the depthwise kernel.
bool has_narrow_groups(const Shape& weight, int64_t groups) {
  const int64_t width = weight[1].as_int().value_or(0);
  const bool is_square = weight[0].is(groups * width) && (width == 2 || width == 4 || width == 8);
  return groups > 1 && weight.size() <= 4 && (width == 1 || is_square);
}

Tensor depthwise(Planar conv) {
  if (conv.weight.size(1).is(1)) {  // Each of a channel's filters gets a copy of it.
    const Expr filters = conv.weight.size(0);
    conv.input = view(conv.input, with(conv.input.shape(), 1, filters),
                      [&](const Index& i) { return with(i, 1, i[1] / max(filters / conv.groups, 1)); });
  }
  const Tensor weight = stored(cast(move_axis(conv.weight, 0, 3), DType::f32));
  prim::Convolution lowered{conv.input.id(), weight.id(), conv.window, conv.groups};
  lowered.method = prim::Convolution::Method::depthwise;
  return weight.builder().append(lowered, conv.shape, DType::f32);
}

Tensor by_products(const Planar& conv, bool has_constant_weights) {
  const Shape& shape = conv.weight.shape();
  const Tensor weight = packed(reshape(move_axis(conv.weight, 1, 3),
                                       {conv.groups, shape[0] / conv.groups, shape[2], shape[3], shape[1]}));
  prim::Convolution lowered{conv.input.id(), weight.id(), conv.window, conv.groups};
  lowered.method = prim::Convolution::Method::packed;
  if (const int tile = has_constant_weights ? winograd_tile(conv) : 0) {
    lowered.method = prim::Convolution::Method::winograd;
    lowered.derived = winograd_transformed(weight, tile).id();
  } else if (has_constant_weights) {
    lowered.derived = pairing_of(weight, shape[0]);
  }
  return weight.builder().append(lowered, conv.shape, DType::f32);
}

}  // namespace

Tensor lower_convolution_for_cpu(Tensor result, bool has_constant_weights) {
  Builder& builder = result.builder();
  const auto& given = std::get<prim::Convolution>(result.node().primitive);
  const Tensor weight = builder.tensor(given.weight);
  const bool has_lone_channels = given.groups > 1 && weight.size(1).is(1);
  const bool is_depthwise = has_narrow_groups(weight.shape(), given.groups);
  if (compute_type(result.dtype()) != DType::f32 || (has_lone_channels && !is_depthwise) ||
      has_few_channels(weight)) {
    return composed_convolution(result);
  }
  Planar conv{cast(builder.tensor(given.input), DType::f32), weight, given.window, given.groups,
              result.shape()};
  if (result.rank() == 3) conv = planar_of_line(conv);
  if (result.rank() == 5) conv = planar_of_volume(conv);
  Tensor sums = is_depthwise ? depthwise(conv) : by_products(conv, has_constant_weights);
  if (result.rank() == 5) {
    sums = transpose(
        reshape(sums, {result.size(0), result.size(2), result.size(1), result.size(3), result.size(4)}), 1,
        2);
  }
  return cast(reshape(sums, result.shape()), result.dtype());
}

}  // namespace ingot
