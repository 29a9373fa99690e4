// Convolutions and pools.
#include "compiler/frontends/onnx/operators/windows.h"

#include <algorithm>

#include "compiler/frontends/onnx/registry.h"
#include "compiler/ops/images/convolutions.h"
#include "compiler/ops/images/grid_sampling.h"
#include "compiler/ops/images/patches.h"
#include "compiler/ops/indexing/gather_scatter.h"
#include "compiler/ops/layers/activations.h"

namespace ingot::onnx {
namespace {

std::string_view padding_rule(const Call& call) {
  return call.choice("auto_pad", {"NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Shape space_of(Tensor x) { return last_of(x.shape(), x.rank() - 2); }

Shape kernel_shape(const Call& call, int rank) {
  const std::vector<int64_t> taps = call.integers("kernel_shape", rank, 0);
  expect(std::ranges::count_if(taps, [](int64_t size) { return size < 1; }) == 0,
         "kernel_shape must be positive");
  return {taps.begin(), taps.end()};
}

Tensor convolution(const Call& call) {
  ConvolutionProblem problem = convolution_problem(call, call.floats(0, 3), call.floats(1));
  problem.bias = call.optional(2);
  return convolve(problem);
}

Tensor transposed_convolution(const Call& call) {
  const Tensor x = call.floats(0, 3), weight = call.floats(1, x.rank(), x.rank());
  const int rank = x.rank() - 2;
  call.ignore({"kernel_shape"});
  const Window window = window_of(call, space_of(x), space_of(weight));
  Slides slides = slides_of(window, space_of(weight));
  const std::vector<int64_t> longer = call.integers("output_padding", rank, 0);
  const Attribute* stated = call.find("output_shape");
  const size_t stated_rank = stated == nullptr ? 0 : stated->integers.size();
  expect(stated_rank == 0 || stated_rank >= slides.size(), "output_shape is too short");
  const std::vector<int64_t> sizes = call.integers("output_shape", stated_rank, 0);
  Exprs extra;
  for (int axis = 0; Slide & slide : slides) {
    const Expr size = x.size(axis + 2), whole = (size - 1) * slide.stride + slide.reach() + longer[axis];
    Expr total = slide.padding + window.padding_after[axis];
    if (stated_rank != 0 || padding_rule(call).starts_with("SAME")) {
      total = whole - (stated_rank != 0 ? Expr(sizes[stated_rank - rank + axis]) : size * slide.stride);
      slide.padding = max(padding_rule(call) == "SAME_UPPER" ? total / 2 : total - total / 2, 0);
    }
    extra.push_back(longer[axis++] + 2 * slide.padding - total);
  }
  require_same_type(x, weight);
  call.builder().require_equal(x.size(1), weight.size(0), "the channels of the input and of the weight");
  return transposed_convolution_of(x, {weight, call.optional(2), slides, call.count("group", 1)}, extra);
}

Tensor deformable(const Call& call) {
  const Tensor x = call.floats(0, 4, 4);
  const ConvolutionProblem problem = convolution_problem(call, x, call.floats(1));
  expect(same(problem.window.padding_before, problem.window.padding_after),
         "uneven padding is not supported");
  return deformable_convolution(
      x,
      {problem.weight, call.optional(3), slides_of(problem.window, space_of(problem.weight)), problem.groups},
      {call.floats(2, 4, 4), call.optional(4), call.count("offset_group", 1)});
}

Tensors causal_convolution(const Call& call) {
  const Tensor x = call.floats(0, 3, 3), weight = call.floats(1, 3, 3);
  const int64_t dilation = call.count("dilation", 1);
  const Shape history = with(x.shape(), 2, (weight.size(2) - 1) * dilation);
  const Tensor past = call.has(3) ? call.tensor(3) : zeros(call.builder(), history, x.dtype());
  require_same_type(x, past);
  require_shape(past, history, "past_state");
  require_shape(weight, {x.size(1), 1, weight.size(2)}, "the weight");
  const Tensor all = concatenate({past, x}, 2);
  const Tensor sums =
      call.builder().reduce(Reducer::sum, x.shape(), {weight.size(2)}, [&](const Index& i, const Index& tap) {
        const Expr sample = widen(all.at({i[0], i[1], i[2] + tap[0] * dilation}));
        return sample * cast(weight.at({i[1], 0, tap[0]}), sample.dtype());
      });
  if (call.has(2)) require_shape(call.tensor(2), {x.size(1)}, "the bias");
  const bool is_plain = call.choice("activation", {"none", "silu", "swish"}) == "none";
  return {elementwise(with_filter_bias(sums, call.optional(2), sums.dtype()),
                      [&](Expr value) { return cast(is_plain ? value : silu(value), x.dtype()); }),
          slice(all, 2, x.size(2), history[2])};
}

class Pool {
 public:
  explicit Pool(const Call& call) : x_(call.tensor(0, 3)), taps_(kernel_shape(call, x_.rank() - 2)) {
    const Window window = window_of(call, space_of(x_), taps_);
    slides_ = slides_of(window, taps_);
    after_ = window.padding_after;
    rounds_up_ =
        call.flag("ceil_mode") && !padding_rule(call).starts_with("SAME") && padding_rule(call) != "VALID";
    shape_ = first_of(x_.shape(), 2);
    for (int axis = 0; const Slide& slide : slides_) {
      const Expr size = x_.size(axis + 2);
      Expr slack = slide.padding + after_[axis++] - slide.reach();
      // The last window may overhang the padding, but must start before the axis ends.
      if (rounds_up_) slack = min(slack + slide.stride - 1, slide.padding - 1);
      call.builder().require(size + slack >= 0,
                             {"a window of {} does not fit a size of {}", {slide.reach(), size}});
      shape_.push_back((size + slack) / slide.stride + 1);
    }
  }

  Tensor input() const { return x_; }

  // Folds `term` of the elements in each window.
  Tensor fold(Reducer reducer,
              const std::function<Expr(const Index& window, const Index& source)>& term) const {
    return x_.builder().reduce(reducer, shape_, taps_, [&](const Index& i, const Index& tap) {
      Index source = i;
      Expr is_inside = boolean(true);
      for (size_t axis = 0; axis < tap.size(); ++axis) {
        source[axis + 2] = slides_[axis].position(i[axis + 2], tap[axis]);
        is_inside = is_inside && counts(axis, source[axis + 2], false);
      }
      const Expr value = term(i, source);
      return when(is_inside, value, identity_of(reducer, value.dtype()));
    });
  }

  // For each window along `axis`, the number of its taps that count.
  Tensor tap_counts(size_t axis, bool with_padding, DType type) const {
    Builder& builder = x_.builder();
    if (counts(axis, symbol("any", DType::index), with_padding).is_true())
      return full(builder, {shape_[axis + 2]}, cast(taps_[axis], type));
    return builder.reduce(
        Reducer::sum, {shape_[axis + 2]}, {taps_[axis]}, [&](const Index& i, const Index& tap) {
          return cast(counts(axis, slides_[axis].position(i[0], tap[0]), with_padding), type);
        });
  }

 private:
  Expr counts(size_t axis, Expr position, bool with_padding) const {
    const Expr size = x_.shape()[axis + 2], after = after_[axis];
    if (with_padding) return boolean(!rounds_up_) || position < size + after;
    return (boolean(slides_[axis].padding.is(0)) || position >= 0) &&
           (boolean(after.is(0) && !rounds_up_) || position < size);
  }

  Tensor x_;
  Shape taps_, shape_;
  Slides slides_;
  Exprs after_;
  bool rounds_up_;
};

Tensors maximum_pool(const Call& call) {
  const Pool pool(call);
  const Tensor x = pool.input();
  const bool is_column_major = call.flag("storage_order");
  const Tensor values =
      pool.fold(Reducer::max, [&](const Index&, const Index& source) { return x.at(source); });
  if (!call.wants(1)) return {values};
  const Tensor firsts = pool.fold(Reducer::min, [&](const Index& window, const Index& source) {
    const Expr value = x.at(source);
    return select(value == values.at(window) || is_nan(value),
                  cast(flatten_index(source, x.shape()), DType::i64), highest_value(DType::i64));
  });
  if (!is_column_major) return {values, firsts};
  return {values, elementwise(firsts, [&](Expr flat) {
            Shape shape = x.shape();
            Index source = unflatten_index(trusted(flat, x.numel()), shape);
            std::reverse(source.begin() + 2, source.end());
            std::reverse(shape.begin() + 2, shape.end());
            return flatten_index(source, shape);
          })};
}

Tensor mean_pool(const Call& call) {
  const Tensor x = call.floats(0);
  const Pool pool(call);
  // The specification's tests and its runtimes disagree about the divisor there.
  const std::vector<int64_t> dense(x.rank() - 2, 1);
  expect(!call.flag("count_include_pad") || !call.flag("ceil_mode") ||
             call.integers("dilations", dense.size(), 1) == dense,
         "dilations are not supported together with ceil_mode and count_include_pad");
  const Tensor sums =
      pool.fold(Reducer::sum, [&](const Index&, const Index& source) { return widen(x.at(source)); });
  Tensors counts;
  for (int axis = 2; axis < x.rank(); ++axis)
    counts.push_back(pool.tap_counts(axis - 2, call.flag("count_include_pad"), sums.dtype()));
  return call.builder().map(sums.shape(), [&](const Index& i) {
    Expr count = real(1, sums.dtype());
    for (size_t axis = 0; axis < counts.size(); ++axis) count = count * counts[axis].at({i[axis + 2]});
    return cast(sums.at(i) / count, x.dtype());
  });
}

Tensor norm_pool(const Call& call) {
  const Tensor x = call.floats(0);
  const Expr order = integer(call.count("p", 2), compute_type(x.dtype()));
  const Tensor sums = Pool(call).fold(Reducer::sum, [&](const Index&, const Index& source) {
    return power(abs(widen(x.at(source))), order);
  });
  return elementwise(sums, [&](Expr total) { return cast(power(total, 1 / order), x.dtype()); });
}

Tensor unpooled(const Call& call) {
  const Tensor x = call.tensor(0, 3), indices = call.tensor(1);
  require_shape(indices, x.shape(), "the indices");
  const Shape taps = kernel_shape(call, x.rank() - 2);
  const Window window = window_of(call, space_of(x), taps);
  Shape shape = first_of(x.shape(), 2);
  for (int axis = 0; const Slide& slide : slides_of(window, taps)) {
    shape.push_back((x.size(axis + 2) - 1) * slide.stride + slide.reach() - slide.padding -
                    window.padding_after[axis]);
    ++axis;
  }
  // The specification and its runtimes disagree about what the indices then mean.
  if (call.has(2))
    require_same_shape(call.builder(), call.sizes(2), shape,
                       "output_shape and the shape that the windows cover");
  const Tensor empty = zeros(call.builder(), shape, x.dtype());
  return write_at(empty, flat_places(empty, indices), elements_of(x));
}

Tensor columns_to_space(const Call& call) {
  Builder& builder = call.builder();
  const Tensor x = call.tensor(0, 3, 3);
  const Shape space = call.sizes(1), taps = call.sizes(2);
  expect(space.size() == taps.size(), "the image and its blocks differ in rank");
  const Window window = window_of(call, space, taps);
  const Slides slides = slides_of(window, taps);
  Shape windows;
  for (size_t axis = 0; axis < space.size(); ++axis) {
    const Slide& slide = slides[axis];
    const Expr room = space[axis] + slide.padding + window.padding_after[axis] - slide.reach();
    builder.require(room >= 0, {"a block of {} does not fit a size of {}", {slide.reach(), space[axis]}});
    windows.push_back(room / slide.stride + 1);
  }
  const Expr channels = x.size(1) / product(taps);
  require_shape(x, {x.size(0), channels * product(taps), product(windows)}, "the columns");
  return overlap_add(builder, joined({x.size(0), channels}, space), slides, windows,
                     [&](const Index& leading, const Index& tap, const Index& place) {
                       return x.at({leading[0], leading[1] * product(taps) + flatten_index(tap, taps),
                                    flatten_index(place, windows)});
                     });
}

}  // namespace

Window window_of(const Call& call, const Shape& space, const Shape& taps) {
  const size_t rank = space.size();
  const std::vector<int64_t> pads = call.integers("pads", 2 * rank, 0);
  const std::string_view rule = padding_rule(call);
  Window window{call.integers("strides", rank, 1), call.integers("dilations", rank, 1), {}, {}};
  for (size_t axis = 0; axis < rank; ++axis) {
    const Slide slide{taps[axis], window.stride[axis], std::min(pads[axis], pads[rank + axis]),
                      window.dilation[axis]};
    slide.require_valid(call.builder());
    Expr before = rule == "VALID" ? 0 : pads[axis], after = rule == "VALID" ? 0 : pads[rank + axis];
    if (rule.starts_with("SAME")) {
      const Expr total = max(slide.reach() - 1 - (space[axis] - 1) % slide.stride, 0);
      before = rule == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    }
    window.padding_before.push_back(before);
    window.padding_after.push_back(after);
  }
  return window;
}

Slides slides_of(const Window& window, const Shape& taps) {
  Slides slides;
  for (size_t axis = 0; axis < taps.size(); ++axis)
    slides.push_back({taps[axis], window.stride[axis], window.padding_before[axis], window.dilation[axis]});
  return slides;
}

ConvolutionProblem convolution_problem(const Call& call, Tensor x, Tensor weight) {
  expect_rank(x, 3, any_rank, "the input");
  expect_rank(weight, x.rank(), x.rank(), "the weight");
  call.ignore({"kernel_shape"});
  return {x, weight, {}, window_of(call, space_of(x), space_of(weight)), call.count("group", 1)};
}

void add_windows(Registry& registry) {
  registry.add("Conv", convolution);
  registry.add("ConvTranspose", transposed_convolution);
  registry.add("DeformConv", deformable);
  registry.add("CausalConvWithState", causal_convolution);
  registry.add("MaxPool", maximum_pool);
  registry.add("AveragePool", mean_pool);
  registry.add("LpPool", norm_pool);
  registry.add("MaxUnpool", unpooled);
  registry.add("Col2Im", columns_to_space);
}

}  // namespace ingot::onnx
