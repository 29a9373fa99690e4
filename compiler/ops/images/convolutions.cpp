#include "compiler/ops/images/convolutions.h"

#include <algorithm>

#include "compiler/ops/checks.h"
#include "compiler/ops/composites/convolution.h"
#include "compiler/ops/images/patches.h"
#include "compiler/ops/subscripts.h"

namespace ingot {
namespace {

Shape transposed_space(Tensor x, const Slides& slides, const Exprs& extra) {
  Shape space = extra;
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Slide& slide = slides[axis];
    space[axis] = space[axis] + (x.size(axis + 2) - 1) * slide.stride + slide.reach() - 2 * slide.padding;
    x.builder().require(space[axis] > 0,
                        {"the transposed convolution's output would have size {}", {space[axis]}});
  }
  return space;
}

Expr per_group(Builder& builder, Expr channels, int64_t groups) {
  builder.require(channels % groups == 0, {"{} channels do not divide into {} groups", {channels, groups}});
  return builder.simplify(channels / groups);
}

// The gradient of the weight of a plain convolution of `x`, whose result has the gradient `y`.
Tensor weight_gradient(Tensor x, Tensor y, const ConvolutionLayer& layer) {
  Builder& builder = x.builder();
  const Shape shape = layer.weight.shape();
  const int64_t groups = layer.groups;
  const Shape taps = last_of(shape, x.rank() - 2);
  const Shape windows = last_of(y.shape(), x.rank() - 2);
  const auto by_group = [&](Tensor t, Expr rows) {  // [groups, rows, batch * windows]
    const Tensor split = reshape(t, {x.size(0), groups, rows, product(windows)});
    return reshape(move_axis(split, 0, 2), {groups, rows, x.size(0) * product(windows)});
  };
  const Tensor columns = by_group(patches_of(x, layer.slides, windows), shape[1] * product(taps));
  return reshape(batched_matmul(by_group(y, per_group(builder, shape[0], groups)), transpose(columns, 1, 2)),
                 shape);
}

Tensor bias_gradient(Tensor y) {
  return reduce(Reducer::sum, reshape(y, {y.size(0), y.size(1), product(last_of(y.shape(), y.rank() - 2))}),
                {0, 2}, KeepDim::no);
}

// Whether each phase of the stride is a plain convolution.
bool has_plain_phases(const ConvolutionLayer& layer) {
  for (int axis = 0; const Slide& slide : layer.slides) {
    const Expr taps = layer.weight.size(2 + axis++);
    const Exprs numbers{taps, slide.stride, slide.padding};
    if (!std::ranges::all_of(numbers, &Expr::is_constant) || !slide.dilation.is(1) ||
        (taps < slide.stride).is_true() || !(slide.padding >= 0 && slide.padding < taps).is_true())
      return false;
  }
  return true;
}

// Whether they take equally many taps. Making up a weight of zero would spread an infinite input.
bool has_equal_phases(const ConvolutionLayer& layer) {
  int axis = 2;
  return std::ranges::all_of(
      layer.slides, [&](const Slide& slide) { return (layer.weight.size(axis++) % slide.stride).is(0); });
}

// Whether a convolution for each phase beats storing the product of each input with each tap.
bool repays_phases(const ConvolutionLayer& layer) {
  Expr phases = 1;
  bool has_no_negative_padding = true;
  for (int axis = 2; const Slide& slide : layer.slides) {
    phases = phases * slide.stride;
    has_no_negative_padding &= (slide.padding + slide.stride <= layer.weight.size(axis++)).is_true();
  }
  const Expr taps = product(last_of(layer.weight.shape(), layer.weight.rank() - 2));
  return has_no_negative_padding &&
         (phases <= 4 && taps >= 4 * phases && layer.weight.size(1) >= 8).is_true();
}

// The outputs at one phase of the stride are a plain convolution with every stride-th tap, backwards. One
// convolution has the filters of all phases, and a view interleaves its results.
Tensor by_sub_pixels(Tensor x, const ConvolutionLayer& layer, const Shape& space) {
  const int rank = x.rank() - 2;
  const Expr inputs = per_group(x.builder(), layer.weight.size(0), layer.groups),
             outputs = layer.weight.size(1);
  Shape filters{layer.groups}, weight_shape{0, inputs};
  Window window{std::vector<int64_t>(rank, 1), std::vector<int64_t>(rank, 1), {}, {}};
  for (int axis = 0; const Slide& slide : layer.slides) {
    const Expr taps = layer.weight.size(axis + 2) / slide.stride;
    const Expr last = (space[axis] - 1 + slide.padding) / slide.stride;
    filters.push_back(slide.stride);
    weight_shape.push_back(taps);
    window.padding_before.push_back(taps - 1 - slide.padding / slide.stride);
    window.padding_after.push_back(max(last + 1 - x.size(2 + axis++), 0));
  }
  filters.push_back(outputs);
  weight_shape[0] = product(filters);
  ConvolutionProblem problem{.input = x, .weight = x, .bias = {}, .window = window, .groups = layer.groups};
  problem.weight = view(layer.weight, weight_shape, [&](const Index& i) {
    const Index filter = unflatten_index(i[0], filters);
    Index source{filter.front() * inputs + i[1], filter.back()};
    for (int axis = 0; axis < rank; ++axis)
      source.push_back((weight_shape[axis + 2] - 1 - i[axis + 2]) * filters[axis + 1] + filter[axis + 1]);
    return source;
  });
  if (layer.bias) {
    problem.bias = view(*layer.bias, {weight_shape[0]}, [&](const Index& i) {
      const Index filter = unflatten_index(i[0], filters);
      return Index{filter.front() * outputs + filter.back()};
    });
  }
  return view(convolve(problem), joined({x.size(0), outputs * layer.groups}, space), [&](const Index& i) {
    Index filter{i[1] / outputs}, source{i[0], 0};
    for (int axis = 0; const Slide& slide : layer.slides) {
      const Expr place = i[2 + axis++] + slide.padding % slide.stride;
      filter.push_back(place % slide.stride);
      source.push_back(place / slide.stride);
    }
    source[1] = flatten_index(joined(filter, {i[1] % outputs}), filters);
    return source;
  });
}

// The outputs at `phase` past each multiple of the stride.
Tensor one_phase(Tensor x, const ConvolutionLayer& layer, const Shape& space, const Index& phase) {
  const int rank = x.rank() - 2;
  const Expr inputs = per_group(x.builder(), layer.weight.size(0), layer.groups),
             outputs = layer.weight.size(1);
  Shape weight_shape{outputs * layer.groups, inputs};
  Index last_tap;
  Window window{std::vector<int64_t>(rank, 1), std::vector<int64_t>(rank, 1), {}, {}};
  for (int axis = 0; axis < rank; ++axis) {
    const Slide& slide = layer.slides[axis];
    const Expr padded = phase[axis] + slide.padding, first = padded % slide.stride,
               lead = padded / slide.stride;
    const Expr taps = ceil_div(layer.weight.size(axis + 2) - first, slide.stride);
    weight_shape.push_back(taps);
    last_tap.push_back(first + (taps - 1) * slide.stride);
    window.padding_before.push_back(taps - 1 - lead);
    window.padding_after.push_back(max(ceil_div(space[axis], slide.stride) + lead - x.size(axis + 2), 0));
  }
  const Tensor weight = view(layer.weight, weight_shape, [&](const Index& i) {
    Index source{i[0] / outputs * inputs + i[1], i[0] % outputs};
    for (int axis = 0; axis < rank; ++axis)
      source.push_back(last_tap[axis] - i[axis + 2] * layer.slides[axis].stride);
    return source;
  });
  return convolve({x, weight, layer.bias, window, layer.groups});
}

Tensor by_phases(Tensor x, const ConvolutionLayer& layer, const Shape& space) {
  Shape strides;
  for (const Slide& slide : layer.slides) strides.push_back(slide.stride);
  Tensors phases;
  Shape common = space;
  for (size_t axis = 0; axis < space.size(); ++axis) common[axis] = ceil_div(space[axis], strides[axis]);
  const Shape leading{x.size(0), layer.weight.size(1) * layer.groups};
  for (int number = 0; (number < product(strides)).is_true(); ++number) {
    const Tensor all = one_phase(x, layer, space, unflatten_index(number, strides));
    phases.push_back(view(move_axis(all, 1, x.rank() - 1),
                          joined(inserted(joined(common, {1}), 0, leading[0]), {leading[1]}),
                          [&](const Index& i) { return without(i, x.rank() - 1); }));
  }
  const Tensor joint = stored(concatenate(phases, x.rank() - 1));
  return view(joint, joined(leading, space), [&](const Index& i) {
    Index source{i[0]}, phase;
    for (size_t axis = 0; axis < space.size(); ++axis) {
      source.push_back(i[axis + 2] / strides[axis]);
      phase.push_back(i[axis + 2] % strides[axis]);
    }
    return joined(source, {flatten_index(phase, strides), i[1]});
  });
}

}  // namespace

Tensor convolution_of(Tensor x, const ConvolutionLayer& layer) {
  Builder& builder = x.builder();
  Window window;
  for (const Slide& slide : layer.slides) {
    window.stride.push_back(builder.require_static(slide.stride, "a convolution's stride"));
    window.dilation.push_back(builder.require_static(slide.dilation, "a convolution's dilation"));
    window.padding_before.push_back(layer.pads_evenly ? (slide.reach() - 1) / 2 : slide.padding);
    window.padding_after.push_back(layer.pads_evenly ? slide.reach() / 2 : slide.padding);
  }
  return convolve({x, layer.weight, layer.bias, window, layer.groups});
}

Tensor transposed_convolution_of(Tensor x, const ConvolutionLayer& layer, const Exprs& extra) {
  const Shape space = transposed_space(x, layer.slides, extra);
  if (layer.bias) {
    require_same_shape(x.builder(), layer.bias->shape(), {layer.weight.size(1) * layer.groups},
                       "the numbers of biases and of filters");
  }
  if (has_plain_phases(layer) && has_equal_phases(layer)) return by_sub_pixels(x, layer, space);
  if (has_plain_phases(layer) && repays_phases(layer)) return by_phases(x, layer, space);
  return with_filter_bias(convolve_transposed(x, layer, space), layer.bias, x.dtype());
}

// A pointwise convolution multiplies each input position by every tap; the products are then added where
// they fall in `space`. Nothing is spent on the zeros between strides.
Tensor convolve_transposed(Tensor x, const ConvolutionLayer& layer, const Shape& space) {
  Builder& builder = x.builder();
  const Tensor weight = layer.weight;
  const int64_t groups = layer.groups;
  const int rank = x.rank() - 2;
  const Shape taps = last_of(weight.shape(), rank);
  const Expr inputs = per_group(builder, weight.size(0), groups);
  const Expr outputs = weight.size(1);
  const Shape filters = joined(inserted(taps, 0, groups), {outputs});
  const Tensor pointwise =
      view(weight, joined({product(filters), inputs}, Shape(rank, Expr(1))), [&](const Index& i) {
        const Index filter = unflatten_index(i[0], filters);
        return joined({filter.front() * inputs + i[1], filter.back()},
                      last_of(first_of(filter, rank + 1), rank));
      });
  const std::vector<int64_t> ones(rank, 1);
  const Exprs none(rank, Expr(0));
  const Tensor products = convolve({x, pointwise, {}, {ones, ones, none, none}, groups}, Rounding::none);
  return overlap_add(builder, joined({x.size(0), outputs * groups}, space), layer.slides,
                     last_of(x.shape(), rank),
                     [&](const Index& leading, const Index& tap, const Index& window) {
                       const Expr group = groups == 1 ? 0 : leading[1] / outputs;
                       const Expr output = groups == 1 ? leading[1] : leading[1] % outputs;
                       const Expr filter = flatten_index(joined(inserted(tap, 0, group), {output}), filters);
                       return products.at(joined({leading[0], filter}, window));
                     });
}

Tensors convolution_gradients(Tensor y, Tensor x, const ConvolutionLayer& layer) {
  const Tensor of_bias = bias_gradient(y);
  return {cast(convolve_transposed(y, layer, last_of(x.shape(), x.rank() - 2)), x.dtype()),
          weight_gradient(x, y, layer), of_bias};
}

Tensors transposed_convolution_gradients(Tensor y, Tensor x, ConvolutionLayer layer) {
  const Tensor of_bias = bias_gradient(y);
  layer.bias.reset();
  // A dilated convolution's output padding can leave room for more windows than `x` has positions.
  const Tensor wider = convolution_of(y, layer);
  Exprs excess;
  for (int axis = 0; axis < x.rank(); ++axis) excess.push_back(x.size(axis) - wider.size(axis));
  return {pad(wider, Exprs(x.rank(), Expr(0)), excess, integer(0, x.dtype())), weight_gradient(y, x, layer),
          of_bias};
}

}  // namespace ingot
