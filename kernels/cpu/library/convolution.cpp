// Convolution as a matrix product whose left operand is gathered one cache-sized block at a time.
#include "kernels/cpu/library/bands.h"
#include "kernels/cpu/library/narrow/product.h"
#include "kernels/cpu/library/part.h"
#include "kernels/cpu/library/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

// Copies runs too short for a loop with a masked tail to pay. It reads and writes nothing outside them.
[[gnu::always_inline]] inline void copy_run(const f32* from, i64 count, f32* to) {
  constexpr i64 step = 8;
  if (count < step) return copy_floats(from, count, to);
#pragma nounroll
  for (i64 i = 0; i < count - step; i += step) __builtin_memcpy(to + i, from + i, step * sizeof(f32));
  __builtin_memcpy(to + count - step, from + count - step, step * sizeof(f32));
}

// The windows of one group's channels, as the rows of a matrix.
class Patches {
 public:
  Patches(const View<const f32>& input, i64 channels, const Window& window, f32 padding = 0)
      : input_(input), window_(window), channels_(channels), padding_(padding) {
    const bool taps_adjoin = window.dilation[1] * input.strides[2] == channels;
    run_taps_ = taps_adjoin ? window.size[1] : 1;
  }

  Operand gather(i64 group, Range rows, Range depth, f32* buffer) const {
    const i64 stride = buffered_stride(depth.size());
    for (i64 row = rows.begin; row < rows.end && depth.size() > 0;) {
      const i64 line = row / window_.output[1];
      const Range xs = clipped(row % window_.output[1], rows.end - row, window_.output[1]);
      const f32* image = input_.data + line / window_.output[0] * input_.strides[0] + group * channels_;
      gather_line(image, line % window_.output[0], xs, depth, buffer + (row - rows.begin) * stride, stride);
      row += xs.size();
    }
    return {buffer, stride};
  }

 private:
  // Gathers the windows of neighbouring outputs, one run of adjoining taps after the other.
  void gather_line(const f32* image, i64 y, Range xs, Range depth, f32* to, i64 stride) const {
    const i64 run_floats = run_taps_ * channels_;
    for (i64 k = depth.begin; k < depth.end;) {
      const i64 tap = k / run_floats * run_taps_;
      const Range part = clipped(k % run_floats, depth.end - k, run_floats);
      const i64 row =
          y * window_.stride[0] - window_.padding[0] + tap / window_.size[1] * window_.dilation[0];
      f32* first = to + k - depth.begin;
      if (row < 0 || row >= input_.sizes[1]) {
        for (i64 i = 0; i < xs.size(); ++i) fill_floats(padding_, part.size(), first + i * stride);
      } else {
        gather_runs(image + row * input_.strides[1], tap % window_.size[1], xs, part, first, stride);
      }
      k += part.size();
    }
  }

  // Copies `part` of the run that starts at window column `tap`, for each output in `xs`.
  void gather_runs(const f32* row, i64 tap, Range xs, Range part, f32* to, i64 stride) const {
    const i64 step = window_.stride[1], dilation = window_.dilation[1];
    const i64 width = input_.sizes[2], pixel_stride = input_.strides[2];
    const i64 last_inside = width - 1 - (run_taps_ - 1) * dilation;
    i64 column = xs.begin * step - window_.padding[1] + tap * dilation;
    for (i64 x = xs.begin; x < xs.end; ++x, column += step, to += stride) {
      const f32* from = row + column * pixel_stride;
      if (column >= 0 && column <= last_inside) {
        copy_run(from + part.begin, part.size(), to);
        continue;
      }
      const i64 begin = greater(part.begin, ceil_div(greater(0, -column), dilation) * channels_);
      const i64 end = lesser(part.end, ceil_div(greater(0, width - column), dilation) * channels_);
      fill_floats(padding_, part.size(), to);
      if (begin < end) copy_floats(from + begin, end - begin, to + begin - part.begin);
    }
  }

  View<const f32> input_;
  Window window_;
  i64 channels_;
  f32 padding_;
  i64 run_taps_;  // How many taps of a window's row lie side by side in memory.
};

bool is_pointwise(const View<const f32>& input, const Window& window) {
  for (int axis = 0; axis < 2; ++axis) {
    const i64 last = (window.output[axis] - 1) * window.stride[axis] - window.padding[axis];
    if (window.size[axis] != 1 || window.padding[axis] > 0 || last >= input.sizes[axis + 1]) return false;
  }
  return true;
}

View<const f32> pixels_of(const View<const f32>& input, const Window& window) {
  return {input.data - window.padding[0] * input.strides[1] - window.padding[1] * input.strides[2],
          {input.sizes[0], window.output[0], window.output[1], input.sizes[3]},
          {input.strides[0], input.strides[1] * window.stride[0], input.strides[2] * window.stride[1], 1}};
}

Products products_of(const View<const f32>& input, const Window& window, i64 filters, i64 groups) {
  return {groups, input.sizes[0] * window.output[0] * window.output[1],
          window.size[0] * window.size[1] * (input.sizes[3] / groups), filters / groups, true};
}

}  // namespace

bool convolution(rt::Call* call, const Convolution& whole) {
  const Convolution problem = wanted_part(call, whole, whole.filters);
  const auto& [input, packed, filters, groups, window, result, planes, most_density] = problem;
  Products products = products_of(input, window, filters, groups);
  products.most_density = most_density;
  if (planes.is_present) {
    products.rows *= planes.outputs;
    products.depth *= planes.taps;
    return convolve_bands(call, problem, products);
  }
  if (groups == 1 && input.strides[3] == 1 && is_pointwise(input, window))
    return matmul_packed(call, {pixels_of(input, window), packed, filters, result, most_density});
  if (suits_bands(problem)) return convolve_bands(call, problem, products);
  const Patches patches(input, input.sizes[3] / groups, window);
  const auto left = [&](i64 group, Range rows, Range depth, f32* buffer) {
    return patches.gather(group, rows, depth, buffer);
  };
  const i64 group_floats = round_up(products.columns, panel_width) * products.depth;
  const auto right = [&](i64 group, Range depth, Range columns, f32*) {
    return packed_part(packed + group * group_floats, products.depth, depth, columns);
  };
  return multiply(call, products, {left, right, true, false}, result);
}

bool narrow_convolution(rt::Call* call, const NarrowConvolution& problem) {
  const auto& [input, words, padding, weights, filters, groups, window, result] = problem;
  if (groups == 1 && is_pointwise(input, window))
    return narrow_matmul(call, {pixels_of(input, window), words, weights, filters, result});
  const Patches patches(input, input.sizes[3] / groups, window, bit_cast<f32>(padding));
  const auto left = [&](i64 group, Range rows, Range depth, f32* buffer) {
    return patches.gather(group, rows, depth, buffer);
  };
  return multiply_narrow(call, products_of(input, window, filters, groups), {left, true, words}, weights,
                         result);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
