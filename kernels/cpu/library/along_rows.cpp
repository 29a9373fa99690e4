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

// The window's planes count as further channels.
class Patches {
 public:
  explicit Patches(const RowConvolution& problem)
      : job_(problem),
        channels_(job_.sizes[1] / job_.groups * job_.window[0]),
        reach_((job_.window[2] - 1) * job_.dilation[2]),
        unit_rows_(job_.output[1] < tile_rows - 1 ? 1 : tile_rows),
        xs_(Split::at_most(unit_rows_ == 1 ? 2048 : 256, job_.output[2], i64{2} * lanes)),
        row_stride_(whole_lines(xs_.longest() + reach_) | line_floats),
        ys_(Split::at_most(
            greater(patch_floats / (greater(channels_, 1) * row_stride_), 2 * job_.window[1] + 2),
            job_.output[1], unit_rows_)),
        channel_stride_((ys_.longest() + job_.window[1] - 1) * row_stride_) {}

  [[nodiscard]] bool run(rt::Call* call) const {
    const i64 planes = job_.sizes[0] * job_.output[0];
    const i64 outputs = planes * job_.filters * job_.output[1] * job_.output[2];
    if (outputs == 0) return true;
    constexpr i64 cost_of_output = 24;
    const f64 work = static_cast<f64>(outputs) * static_cast<f64>(terms() + cost_of_output);
    const Tasks tasks{planes * job_.groups * ys_.parts * xs_.parts, useful_threads(call, work),
                      channels_ * channel_stride_ + ys_.longest() * xs_.longest()};
    return run_tasks(call, tasks, [&](i64 task, f32* buffer) {
      const i64 band = task / xs_.parts, plane = band / ys_.parts, group = plane / job_.output[0];
      convolve({group / job_.groups, group % job_.groups, plane % job_.output[0], ys_[band % ys_.parts],
                xs_[task % xs_.parts]},
               buffer);
    });
  }

 private:
  static constexpr i64 patch_floats = 6144;

  struct Place {
    i64 image, group, z;
    Range ys, xs;
  };

  [[nodiscard]] i64 terms() const { return channels_ * job_.window[1] * job_.window[2]; }

  void convolve(const Place& place, f32* buffer) const {
    const auto& [image, group, z, ys, xs] = place;
    const i64 filters = job_.filters / job_.groups, channels = job_.sizes[1] / job_.groups;
    f32* out = buffer;
    for (i64 channel = group * channels; channel < (group + 1) * channels; ++channel) {
      for (i64 tap = 0, at = z - job_.padding[0]; tap < job_.window[0]; ++tap, ++at, out += channel_stride_) {
        const f32* plane =
            job_.input + image * job_.strides[0] + channel * job_.strides[1] + at * job_.strides[2];
        copy_padded({plane, job_.strides[3], 1}, at >= 0 && at < job_.sizes[2] ? job_.sizes[3] : 0, ys, xs,
                    out);
      }
    }
    const auto compute =
        unit_rows_ == 1 ? convolve_patch<1, line_vectors> : convolve_patch<tile_rows, tile_vectors>;
    for (i64 filter = group * filters; filter < (group + 1) * filters; ++filter) {
      compute({.inputs = buffer,
               .weights = job_.weights + filter * terms(),
               .channels = channels_,
               .channel_stride = channel_stride_,
               .row_stride = row_stride_,
               .window_rows = job_.window[1],
               .window_columns = job_.window[2],
               .dilation = job_.dilation[2],
               .out = out,
               .out_stride = xs_.longest()},
              ys.size(), xs.size());
      const i64 first = ((image * job_.filters + filter) * job_.output[0] + z) * job_.output[1];
      deliver({out, xs_.longest()}, {first + ys.begin, first + ys.end}, xs, job_.output[2], job_.result);
    }
  }

  // A row's last vector may run over into the next row, which is written later.
  void copy_padded(Strided plane, i64 height, Range ys, Range xs, f32* to) const {
    const i64 left = xs.begin - job_.padding[2], top = ys.begin - job_.padding[1], stride = row_stride_;
    const i64 width = round_up(xs.size(), i64{2} * lanes) + reach_;
    const i64 rows = round_up(ys.size(), unit_rows_) + job_.window[1] - 1;
    const i64 lead = lesser(greater(-left, 0), width),
              count = greater(lesser(job_.sizes[4] - left, width) - lead, 0);
    for (i64 y = top; y < top + rows; ++y, to += stride) {
      const i64 copied = y >= 0 && y < height ? count : 0;
      const f32* const line = plane.from(y, left + lead).data;
      clear_vectors(to, {0, lead});
      for_each_vector(copied, [&](i64 x, auto span) { store(to + lead + x, load(line + x, span), Full{}); });
      clear_vectors(to, {lead + round_up(copied, lanes), width});
    }
  }

  const RowConvolution& job_;
  i64 channels_;  // Of a group.
  i64 reach_;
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
