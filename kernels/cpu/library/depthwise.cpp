// Convolution of each channel by itself or with a few neighbours, with the channels in the lanes. A table of
// pointers, which point at zeros in the padding, gives the borders the same code as the rest.
#include "kernels/cpu/library/part.h"
#include "kernels/cpu/library/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr int group_size = 8;  // Neighbouring outputs that are computed together.
constexpr i64 result_block_floats = 4096;

// The work for one group of outputs. A line is `taps` neighbouring taps of the window, with the inputs that
// they meet in all the group's windows.
struct Group {
  const f32* const* inputs;  // [lines][inputs of a line]
  i64 shift;                 // Added to each of them.
  const f32* weights;        // [lines][taps][channels], and again each `weights_stride` for more neighbours.
  i64 lines, channels, neighbours, weights_stride;
  f32* out;  // [group_size][channels, padded to whole vectors]
};

constexpr int line_inputs(int taps, int stride) { return (group_size - 1) * stride + taps; }

// Each lane takes the value of lane number `neighbour` in its run of `neighbours`.
INGOT_INLINE Floats shared_within(Floats values, i64 neighbours, i64 neighbour) {
  const Vec<i32> from =
      (Vec<i32>{INGOT_LANES()} & static_cast<i32>(-neighbours)) + static_cast<i32>(neighbour);
  return permute(values, from);
}

template <int taps, int stride, bool has_neighbours = false>
void convolve_group(const Group& of) {
  const Group group = of;
  const i64 out_stride = round_up(group.channels, lanes);
  for_each_vector(group.channels, [&](i64 channel, auto span) {
    Floats sums[group_size] = {};
#pragma nounroll
    for (i64 neighbour = 0; neighbour < (has_neighbours ? group.neighbours : 1); ++neighbour) {
      const f32* const* inputs = group.inputs;
      const f32* weight = group.weights + neighbour * group.weights_stride + channel;
#pragma nounroll
      for (i64 line = 0; line < group.lines; ++line, inputs += line_inputs(taps, stride)) {
        Floats weights[taps];
#pragma unroll
        for (int tap = 0; tap < taps; ++tap, weight += group.channels) weights[tap] = load(weight, span);
#pragma unroll
        for (int i = 0; i < line_inputs(taps, stride); ++i) {
          Floats input = load(inputs[i] + (group.shift + channel), span);
          if (has_neighbours) input = shared_within(input, group.neighbours, neighbour);
#pragma unroll
          for (int x = 0; x < group_size; ++x) {
            if (i >= x * stride && i < x * stride + taps)
              sums[x] = fma(input, weights[i - x * stride], sums[x]);
          }
        }
      }
    }
#pragma unroll
    for (int x = 0; x < group_size; ++x) store(group.out + x * out_stride + channel, sums[x], Full{});
  });
}

struct Method {
  int taps, stride;
  bool has_neighbours;
  void (*convolve)(const Group&);
};

// A row of the window is cut into lines, whose inputs are loaded once. At worst each tap is a line.
Method method_for(const Window& window, bool has_neighbours) {
  static constexpr Method methods[] = {
      {13, 1, false, convolve_group<13, 1>},   {11, 1, false, convolve_group<11, 1>},
      {9, 1, false, convolve_group<9, 1>},     {7, 1, false, convolve_group<7, 1>},
      {5, 1, false, convolve_group<5, 1>},     {5, 2, false, convolve_group<5, 2>},
      {4, 1, false, convolve_group<4, 1>},     {3, 1, false, convolve_group<3, 1>},
      {3, 2, false, convolve_group<3, 2>},     {3, 1, true, convolve_group<3, 1, true>},
      {3, 2, true, convolve_group<3, 2, true>}};
  for (const Method& method : methods) {
    const bool fits = window.size[1] % method.taps == 0 && method.stride == window.stride[1];
    if (fits && window.dilation[1] == 1 && method.has_neighbours == has_neighbours) return method;
  }
  return {1, 1, has_neighbours, has_neighbours ? convolve_group<1, 1, true> : convolve_group<1, 1>};
}

class Depthwise {
 public:
  Depthwise(const View<const f32>& input, const f32* weights, i64 neighbours, const Window& window)
      : input_(input),
        weights_(weights),
        neighbours_(neighbours),
        window_(window),
        method_(method_for(window, neighbours > 1)),
        channels_(input.sizes[3]),
        stride_(round_up(channels_, lanes)),
        lines_per_row_(window.size[1] / method_.taps),
        line_inputs_(line_inputs(method_.taps, method_.stride)) {}

  [[nodiscard]] bool run(rt::Call* call, const Result& result) const {
    const i64 rows = input_.sizes[0] * window_.output[0];
    if (rows == 0 || window_.output[1] == 0 || channels_ == 0) return true;
    constexpr i64 cost_of_output = 24;
    const f64 work = static_cast<f64>(rows * window_.output[1] * stride_) *
                     static_cast<f64>(window_.size[0] * window_.size[1] * neighbours_ + cost_of_output);
    const Split xs = Split::at_most(result_block_floats / stride_, window_.output[1], group_size);
    const i64 block_floats = xs.longest() * stride_;
    constexpr i64 floats_per_pointer = 2;
    const i64 table_floats = window_.size[0] * lines_per_row_ * line_inputs_ * floats_per_pointer;
    const Tasks tasks{rows * xs.parts, useful_threads(call, work), block_floats + stride_ + table_floats};
    return run_tasks(call, tasks, [&](i64 task, f32* block) {
      const i64 row = task / xs.parts, first = row * window_.output[1];
      const Range part = xs[task % xs.parts];
      f32* zeros = block + block_floats;
      fill_floats(0, stride_, zeros);
      convolve_row(row, part, block, zeros, reinterpret_cast<const f32**>(zeros + stride_));
      deliver({block, stride_}, {first + part.begin, first + part.end}, {0, channels_}, channels_, result);
    });
  }

 private:
  void convolve_row(i64 row, Range xs, f32* out, const f32* zeros, const f32** table) const {
    const i64 top = row % window_.output[0] * window_.stride[0] - window_.padding[0];
    const i64 dilation = window_.dilation[0];
    // The rows of the window that lie in the image.
    const Range taps{ceil_div(greater(0, -top), dilation),
                     lesser(window_.size[0], ceil_div(greater(0, input_.sizes[1] - top), dilation))};
    const Strided image{input_.data + row / window_.output[0] * input_.strides[0] +
                            (top + taps.begin * dilation) * input_.strides[1],
                        dilation * input_.strides[1], input_.strides[2]};
    const i64 reach = (group_size - 1) * window_.stride[1] + (window_.size[1] - 1) * window_.dilation[1];
    Group group{.inputs = table,
                .shift = 0,
                .weights = weights_ + taps.begin * window_.size[1] * channels_,
                .lines = taps.size() * lines_per_row_,
                .channels = channels_,
                .neighbours = neighbours_,
                .weights_stride = window_.size[0] * window_.size[1] * channels_,
                .out = out};
    bool was_inside = false;
    for (i64 x = xs.begin; x < xs.end; x += group_size, group.out += group_size * stride_) {
      const i64 left = x * window_.stride[1] - window_.padding[1];
      const bool is_inside = left >= 0 && left + reach < input_.sizes[2];
      if (is_inside && was_inside) {
        group.shift += group_size * window_.stride[1] * image.column_stride;
      } else {
        group.shift = 0;
        fill_table(image, taps.size(), left, zeros, table);
      }
      was_inside = is_inside;
      method_.convolve(group);
    }
  }

  void fill_table(Strided image, i64 rows, i64 left, const f32* zeros, const f32** table) const {
    const i64 step = window_.stride[1] / method_.stride, width = input_.sizes[2], count = line_inputs_;
    for (i64 row = 0; row < rows; ++row) {
      for (i64 line = 0; line < lines_per_row_; ++line) {
        i64 x = left + line * method_.taps * window_.dilation[1];
#pragma clang loop vectorize(disable) unroll(disable)
        for (i64 i = 0; i < count; ++i, x += step)
          *table++ = x >= 0 && x < width ? image.from(row, x).data : zeros;
      }
    }
  }

  const View<const f32>& input_;
  const f32* weights_;
  i64 neighbours_;
  const Window& window_;
  Method method_;
  i64 channels_, stride_, lines_per_row_, line_inputs_;
};

}  // namespace

bool depthwise_convolution(rt::Call* call, const DepthwiseConvolution& whole) {
  const DepthwiseConvolution problem = wanted_part(call, whole, whole.input.sizes[3]);
  return Depthwise(problem.input, problem.weights, problem.neighbours, problem.window)
      .run(call, problem.result);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
