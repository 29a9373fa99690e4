// Convolution with few filters in a group, with neighbouring outputs of one filter in the lanes. It reads a
// padded copy of a patch of each plane, and each load serves the windows of several rows.
#include "kernels/cpu/library/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr int tile_rows = 4, tile_vectors = lanes == 16 ? 4 : 2;
constexpr int line_vectors = 8;  // A tile of one row, where the result has no more.
constexpr int most_taps = 4;     // Rows of the window that are taken together.

// The outputs of one filter in a patch.
struct Patch {
  const f32* inputs;
  const f32* weights;
  i64 channels, channel_stride, row_stride;
  i64 window_rows, window_columns, dilation;
  f32* out;
  i64 out_stride;
};

template <int taps, int rows, int vectors>
INGOT_INLINE void add_window_rows(const Patch& patch, const f32* inputs, const f32* weights,
                                  Floats (&sums)[rows][vectors]) {
#pragma nounroll
  for (i64 column = 0; column < patch.window_columns; ++column, inputs += patch.dilation) {
    Floats factors[taps];
#pragma unroll
    for (int tap = 0; tap < taps; ++tap) factors[tap] = weights[tap * patch.window_columns + column];
#pragma unroll
    for (int line = 0; line < rows + taps - 1; ++line) {
#pragma unroll
      for (int vector = 0; vector < vectors; ++vector) {
        const Floats input = load(inputs + line * patch.row_stride + vector * lanes, Full{});
#pragma unroll
        for (int row = 0; row < rows; ++row) {
          if (line >= row && line < row + taps)
            sums[row][vector] = fma(input, factors[line - row], sums[row][vector]);
        }
      }
    }
  }
}

template <int rows, int vectors>
void convolve_tile(const Patch& of, i64 top, i64 left) {
  const Patch patch = of;
  Floats sums[rows][vectors] = {};
  const f32* weights = patch.weights;
  for (i64 channel = 0; channel < patch.channels; ++channel) {
    for (i64 first = 0, taps = 0; first < patch.window_rows; first += taps) {
      const f32* inputs =
          patch.inputs + channel * patch.channel_stride + (top + first) * patch.row_stride + left;
      const i64 rest = patch.window_rows - first;
      taps = rows == 1 ? 1 : rest == most_taps + 1 ? 3 : lesser(rest, most_taps);
      switch (taps) {
        case 1: add_window_rows<1>(patch, inputs, weights, sums); break;
        case 2: add_window_rows<2>(patch, inputs, weights, sums); break;
        case 3: add_window_rows<3>(patch, inputs, weights, sums); break;
        default: add_window_rows<most_taps>(patch, inputs, weights, sums);
      }
      weights += taps * patch.window_columns;
    }
  }
#pragma unroll
  for (int i = 0; i < rows * vectors; ++i)
    store(patch.out + (top + i / vectors) * patch.out_stride + left + i % vectors * lanes,
          sums[i / vectors][i % vectors], Full{});
}

// Whole pairs of vectors.
template <int rows, int vectors>
void convolve_patch(const Patch& patch, i64 height, i64 width) {
  for (i64 top = 0; top < height; top += rows) {
    i64 left = 0;
    for (; width - left > (vectors - 2) * lanes; left += vectors * lanes)
      convolve_tile<rows, vectors>(patch, top, left);
    for (; left < width; left += 2 * lanes) convolve_tile<rows, 2>(patch, top, left);
  }
}

class Patches {
 public:
  explicit Patches(const RowConvolution& problem)
      : problem_(problem),
        window_(problem.window),
        channels_(problem.input.sizes[1] / problem.groups),
        filters_(problem.filters / problem.groups),
        unit_rows_(window_.output[0] < tile_rows - 1 ? 1 : tile_rows),
        xs_(Split::at_most(unit_rows_ == 1 ? 2048 : 256, window_.output[1], i64{2} * lanes)),
        row_stride_(whole_lines(xs_.longest() + (window_.size[1] - 1) * window_.dilation[1]) | line_floats),
        ys_(Split::at_most(
            greater(patch_floats / (greater(channels_, 1) * row_stride_), 2 * window_.size[0] + 2),
            window_.output[0], unit_rows_)),
        channel_stride_((ys_.longest() + window_.size[0] - 1) * row_stride_) {}

  [[nodiscard]] bool run(rt::Call* call) const {
    const i64 images = problem_.input.sizes[0];
    const i64 outputs = images * problem_.filters * window_.output[0] * window_.output[1];
    if (outputs == 0) return true;
    constexpr i64 cost_of_output = 24;
    const f64 work = static_cast<f64>(outputs) *
                     static_cast<f64>(window_.size[0] * window_.size[1] * channels_ + cost_of_output);
    const Tasks tasks{images * problem_.groups * ys_.parts * xs_.parts, useful_threads(call, work),
                      channels_ * channel_stride_ + ys_.longest() * xs_.longest()};
    return run_tasks(call, tasks, [&](i64 task, f32* buffer) {
      const i64 band = task / xs_.parts, group = band / ys_.parts;
      convolve(group / problem_.groups, group % problem_.groups, ys_[band % ys_.parts], xs_[task % xs_.parts],
               buffer);
    });
  }

 private:
  static constexpr i64 patch_floats = 6144;

  void convolve(i64 image, i64 group, Range ys, Range xs, f32* buffer) const {
    for (i64 channel = 0; channel < channels_; ++channel)
      copy_padded(matrix_at(problem_.input, image, group * channels_ + channel), ys, xs,
                  buffer + channel * channel_stride_);
    for (i64 filter = group * filters_; filter < (group + 1) * filters_; ++filter) {
      const Patch patch{.inputs = buffer,
                        .weights = problem_.weights + filter * channels_ * window_.size[0] * window_.size[1],
                        .channels = channels_,
                        .channel_stride = channel_stride_,
                        .row_stride = row_stride_,
                        .window_rows = window_.size[0],
                        .window_columns = window_.size[1],
                        .dilation = window_.dilation[1],
                        .out = buffer + channels_ * channel_stride_,
                        .out_stride = xs_.longest()};
      const auto compute =
          unit_rows_ == 1 ? convolve_patch<1, line_vectors> : convolve_patch<tile_rows, tile_vectors>;
      compute(patch, ys.size(), xs.size());
      const i64 first = (image * problem_.filters + filter) * window_.output[0];
      deliver({patch.out, patch.out_stride}, {first + ys.begin, first + ys.end}, xs, window_.output[1],
              problem_.result);
    }
  }

  // A row's last vector may run over into the next row, which is written later.
  void copy_padded(Strided plane, Range ys, Range xs, f32* to) const {
    const i64 left = xs.begin - window_.padding[1], height = problem_.input.sizes[2], stride = row_stride_;
    const i64 width = round_up(xs.size(), i64{2} * lanes) + (window_.size[1] - 1) * window_.dilation[1];
    const i64 lead = lesser(greater(-left, 0), width);
    const i64 count = greater(lesser(problem_.input.sizes[3] - left, width) - lead, 0);
    const i64 top = ys.begin - window_.padding[0],
              rows = round_up(ys.size(), unit_rows_) + window_.size[0] - 1;
    for (i64 y = top; y < top + rows; ++y, to += stride) {
      const i64 copied = y >= 0 && y < height ? count : 0;
      const f32* const line = plane.from(y, left + lead).data;
      clear(to, {0, lead});
      for_each_vector(copied, [&](i64 x, auto span) { store(to + lead + x, load(line + x, span), Full{}); });
      clear(to, {lead + round_up(copied, lanes), width});
    }
  }

  INGOT_INLINE static void clear(f32* row, Range xs) {
    Floats zeros{};
    asm("" : "+m"(zeros));  // Or else this becomes a call of memset.
#pragma nounroll
    for (i64 x = xs.begin; x < xs.end; x += lanes) store(row + x, zeros, Full{});
  }

  const RowConvolution& problem_;
  const Window& window_;
  i64 channels_, filters_;  // Of a group.
  i64 unit_rows_;
  Split xs_;
  i64 row_stride_;
  Split ys_;
  i64 channel_stride_;
};

}  // namespace

bool row_convolution(rt::Call* call, const RowConvolution& problem) { return Patches(problem).run(call); }

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
