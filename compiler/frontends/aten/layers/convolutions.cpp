// Convolution in one to three dimensions, its transpose, and the same windows as columns.
#include "compiler/frontends/aten/layers/windows.h"
#include "compiler/ops/composites/convolution.h"

namespace ingot::aten {
namespace {

// The inverse of taking windows: each element is the sum of the taps that fall on it. `patch` gives a tap's
// value from the leading subscripts, the tap and the window's number.
using Patch = std::function<Expr(const Index& leading, const Index& tap, const Index& window)>;

Tensor overlap_add(Builder& builder, const Shape& shape, const Slides& slides, const Shape& windows,
                   const Patch& patch) {
  const int rank = static_cast<int>(slides.size());
  // Without dilation, only every stride-th tap can fall on an element.
  Shape candidates;
  for (const Slide& slide : slides) {
    candidates.push_back(slide.dilation.is(1) ? builder.simplify(ceil_div(slide.size, slide.stride))
                                              : slide.size);
  }
  return builder.reduce(Reducer::sum, shape, candidates, [&](const Index& i, const Index& candidate) {
    Index tap = candidate;
    Index window = last_of(i, rank);
    Expr exists = boolean(true);
    for (int axis = 0; axis < rank; ++axis) {
      const Slide& slide = slides[axis];
      const Expr padded = window[axis] + slide.padding;
      if (slide.dilation.is(1)) {
        tap[axis] = padded % slide.stride + candidate[axis] * slide.stride;
        window[axis] = padded / slide.stride - candidate[axis];
        exists = exists && tap[axis] < slide.size;
      } else {
        const Expr start = padded - tap[axis] * slide.dilation;
        window[axis] = start / slide.stride;
        exists = exists && start % slide.stride == 0;
      }
      exists = exists && window[axis] >= 0 && window[axis] < windows[axis];
    }
    const Expr value = patch(first_of(i, static_cast<int>(i.size()) - rank), tap, window);
    return when(exists, value, integer(0, value.dtype()));
  });
}

Tensor convolve_plain(const Call& call, Tensor x, Tensor weight, std::optional<Tensor> bias, int64_t groups) {
  Builder& builder = call.builder();
  const auto* mode = call["padding"].as<std::string>();
  expect(!mode || *mode == "same" || *mode == "valid", "padding must be 'same', 'valid' or sizes");
  const bool keeps_size = mode && *mode == "same";
  Window window;
  for (const Slide& slide : slides_of(call, last_of(weight.shape(), weight.rank() - 2))) {
    window.stride.push_back(builder.require_static(slide.stride, "a convolution's stride"));
    window.dilation.push_back(builder.require_static(slide.dilation, "a convolution's dilation"));
    window.padding_before.push_back(keeps_size ? (slide.reach() - 1) / 2 : slide.padding);
    window.padding_after.push_back(keeps_size ? slide.reach() / 2 : slide.padding);
  }
  return convolve({x, weight, bias, window, groups});
}

Shape transposed_space(const Call& call, Tensor x, Tensor weight) {
  const int rank = x.rank() - 2;
  const Slides slides = slides_of(call, last_of(weight.shape(), rank));
  Shape space = per_axis(call, "output_padding", rank);
  for (int axis = 0; axis < rank; ++axis) {
    const Slide& slide = slides[axis];
    space[axis] = space[axis] + (x.size(axis + 2) - 1) * slide.stride + slide.reach() - 2 * slide.padding;
    call.builder().require(space[axis] > 0,
                           {"the transposed convolution's output would have size {}", {space[axis]}});
  }
  return space;
}

Expr per_group(Builder& builder, Expr channels, int64_t groups) {
  builder.require(channels % groups == 0, {"{} channels do not divide into {} groups", {channels, groups}});
  return builder.simplify(channels / groups);
}

// A pointwise convolution multiplies each input position by every tap; the products are then added where
// they fall in `space`. Nothing is spent on the zeros between strides. The sums are not rounded.
Tensor convolve_transposed(const Call& call, Tensor x, Tensor weight, int64_t groups, const Shape& space) {
  Builder& builder = call.builder();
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
  return overlap_add(builder, joined({x.size(0), outputs * groups}, space), slides_of(call, taps),
                     last_of(x.shape(), rank),
                     [&](const Index& leading, const Index& tap, const Index& window) {
                       const Expr group = groups == 1 ? 0 : leading[1] / outputs;
                       const Expr output = groups == 1 ? leading[1] : leading[1] % outputs;
                       const Expr filter = flatten_index(joined(inserted(tap, 0, group), {output}), filters);
                       return products.at(joined({leading[0], filter}, window));
                     });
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
  const Tensor weight = call.tensor("weight");
  const int64_t groups = call.integer("groups");
  const auto bias = call.optional_tensor("bias");
  const auto transposed = [&] {
    const Tensor sums = convolve_transposed(call, x, weight, groups, transposed_space(call, x, weight));
    if (bias)
      require_same_shape(x.builder(), bias->shape(), {sums.size(1)}, "the numbers of biases and of filters");
    return with_filter_bias(sums, bias, x.dtype());
  };
  const Tensor result = is_transposed ? transposed() : convolve_plain(call, x, weight, bias, groups);
  return call.tensor("input").rank() == x.rank() ? result : pick(result, 0, 0);
}

// The windows over the last axes of `x`, as [leading..., taps..., windows...].
Tensor patches_of(Tensor x, const Slides& slides, const Shape& windows) {
  const int rank = static_cast<int>(slides.size());
  const int leading = x.rank() - rank;
  Shape shape = first_of(x.shape(), leading);
  for (const Slide& slide : slides) shape.push_back(slide.size);
  return x.builder().map(joined(shape, windows), [&](const Index& i) {
    Index source = first_of(i, leading);
    Expr is_inside = boolean(true);
    for (int axis = 0; axis < rank; ++axis) {
      source.push_back(slides[axis].position(i[x.rank() + axis], i[leading + axis]));
      is_inside = is_inside && source.back() >= 0 && source.back() < x.size(leading + axis);
    }
    return when(is_inside, x.at(source), integer(0, x.dtype()));
  });
}

// The gradient of the weight of a plain convolution of `x`, whose result has the gradient `y`.
Tensor weight_gradient(const Call& call, Tensor x, Tensor y, const Shape& shape, int64_t groups) {
  Builder& builder = call.builder();
  const Shape taps = last_of(shape, x.rank() - 2);
  const Shape windows = last_of(y.shape(), x.rank() - 2);
  const auto by_group = [&](Tensor t, Expr rows) {  // [groups, rows, batch * windows]
    const Tensor split = reshape(t, {x.size(0), groups, rows, product(windows)});
    return reshape(move_axis(split, 0, 2), {groups, rows, x.size(0) * product(windows)});
  };
  const Tensor columns = by_group(patches_of(x, slides_of(call, taps), windows), shape[1] * product(taps));
  return reshape(batched_matmul(by_group(y, per_group(builder, shape[0], groups)), transpose(columns, 1, 2)),
                 shape);
}

// The gradients that nothing uses are dropped later, so `output_mask` is not needed.
Tensors convolution_gradients(const Call& call) {
  const Tensor x = batch_of(call);
  const Tensor y = call.tensor("grad_output");
  const Tensor weight = call.tensor("weight");
  const int64_t groups = call.integer("groups");
  expect_rank(y, x.rank(), x.rank(), "grad_output");
  const Tensor of_bias =
      reduce(Reducer::sum, reshape(y, {y.size(0), y.size(1), product(last_of(y.shape(), y.rank() - 2))}),
             {0, 2}, KeepDim::no);
  if (!call.flag("transposed")) {
    return {cast(convolve_transposed(call, y, weight, groups, last_of(x.shape(), x.rank() - 2)), x.dtype()),
            weight_gradient(call, x, y, weight.shape(), groups), of_bias};
  }
  // A dilated convolution's output padding can leave room for more windows than `x` has positions.
  const Tensor wider = convolve_plain(call, y, weight, {}, groups);
  Exprs excess;
  for (int axis = 0; axis < x.rank(); ++axis) excess.push_back(x.size(axis) - wider.size(axis));
  return {pad(wider, Exprs(x.rank(), Expr(0)), excess, integer(0, x.dtype())),
          weight_gradient(call, y, x, weight.shape(), groups), of_bias};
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

Shape window_counts(Builder& builder, const Slides& slides, const Shape& image) {
  return {slides[0].count(builder, image[0]), slides[1].count(builder, image[1])};
}

Tensor im2col(const Call& call) {
  const Tensor x = call.tensor("self");
  expect_rank(x, 3, 4, "self");
  const int batch = x.rank() - 3;
  const Shape taps = per_axis(call, "kernel_size", 2);
  const Slides slides = slides_of(call, taps);
  const Shape windows = window_counts(call.builder(), slides, last_of(x.shape(), 2));
  const Shape leading = first_of(x.shape(), batch + 1);
  return reshape(patches_of(x, slides, windows),
                 joined(with(leading, batch, leading.back() * product(taps)), {product(windows)}));
}

Tensor col2im(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor("self");
  expect_rank(x, 2, 3, "self");
  const int batch = x.rank() - 2;
  const Shape taps = per_axis(call, "kernel_size", 2);
  const Slides slides = slides_of(call, taps);
  const Shape image = per_axis(call, "output_size", 2);
  const Shape windows = window_counts(builder, slides, image);
  builder.require(x.size(-2) % product(taps) == 0,
                  {"{} rows do not divide into windows of {}", {x.size(-2), product(taps)}});
  builder.require_equal(x.size(-1), product(windows), "the numbers of columns and of windows");
  const Shape shape = joined(first_of(x.shape(), batch), inserted(image, 0, x.size(-2) / product(taps)));
  return overlap_add(builder, shape, slides, windows,
                     [&](const Index& leading, const Index& tap, const Index& window) {
                       const Expr row = leading.back() * product(taps) + flatten_index(tap, taps);
                       return x.at(joined(with(leading, batch, row), {flatten_index(window, windows)}));
                     });
}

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
      convolution_gradients);
  registry.add("conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor", conv_tbc);
  registry.add(
      "im2col(Tensor self, int[2] kernel_size, int[2] dilation, int[2] padding, int[2] stride) -> Tensor",
      im2col);
  registry.add(
      "col2im(Tensor self, SymInt[2] output_size, int[2] kernel_size, int[2] dilation, int[2] padding, "
      "int[2] stride) -> Tensor",
      col2im);
}

}  // namespace ingot::aten
