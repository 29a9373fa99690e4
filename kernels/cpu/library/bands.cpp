#include "kernels/cpu/library/bands.h"

#include "kernels/cpu/library/sliding.h"
#include "kernels/cpu/library/sparse.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr i64 most_band_floats = 64 * 1024, most_block_rows = 256, most_block_columns = 256;
static_assert(most_block_rows <= most_sparse_rows);

// Some outputs of one image.
struct Band {
  i64 image;
  Range ys, xs;
};

class Bands {
 public:
  explicit Bands(const Convolution& problem)
      : problem_(problem),
        window_(problem.window),
        channels_(problem.input.sizes[3] / problem.groups * problem.planes.taps),
        run_taps_(window_.dilation[1] == 1 ? window_.size[1] : 1) {}

  i64 run_floats() const { return run_taps_ * channels_; }

  // What a band of this many outputs reads at most.
  i64 floats_for(i64 rows) const {
    const i64 width = window_.output[1];
    return reach(0, greater(1, lesser(rows / width, window_.output[0]))) * reach(1, lesser(rows, width)) *
           channels_;
  }

  i64 buffer_floats_for(i64 rows) const {
    return floats_for(rows) + (may_skip() ? floats_for_nonzeros(1, floats_for(rows)) : 0);
  }

  // Whole lines, or a part of one.
  Split rows_of(i64 count) const {
    const i64 width = window_.output[1], unit = width <= most_block_rows ? width : tile_rows;
    i64 longest = most_block_rows / unit * unit;
    while (longest > unit && floats_for(longest) > most_band_floats) longest -= unit;
    return Split::at_most(longest, count, unit);
  }

  void compute(const CacheBlock& block, f32* buffer) const {
    const i64 height = window_.output[0], width = window_.output[1];
    for (i64 row = block.rows.begin; row < block.rows.end;) {
      const Range xs = clipped(row % width, block.rows.end - row, width);
      const i64 lines = xs.size() < width ? 1 : (block.rows.end - row) / width;
      const Band band{row / width / height, clipped(row / width % height, lines, height), xs};
      copy(band, block.index, buffer);
      f32* const out = block.out + (row - block.rows.begin) * block.out_stride;
      slides() ? slide_along(band, block, buffer, out) : multiply(band, block, buffer, out);
      row += band.ys.size() * xs.size();
    }
  }

 private:
  bool may_skip() const { return problem_.most_density > 0; }

  i64 reach(int axis, i64 outputs) const {
    return (outputs - 1) * window_.stride[axis] + (window_.size[axis] - 1) * window_.dilation[axis] + 1;
  }

  void copy(const Band& band, i64 group, f32* to) const {
    const View<const f32>& input = problem_.input;
    const i64 pixels = reach(1, band.xs.size()),
              left = band.xs.begin * window_.stride[1] - window_.padding[1];
    const i64 first = lesser(greater(0, -left), pixels),
              end = greater(first, lesser(pixels, input.sizes[2] - left));
    for (i64 line = 0; line < reach(0, band.ys.size()); ++line, to += pixels * channels_) {
      const i64 y = band.ys.begin * window_.stride[0] - window_.padding[0] + line;
      if (y < 0 || y >= input.sizes[1]) {
        fill_floats(0, pixels * channels_, to);
        continue;
      }
      fill_floats(0, first * channels_, to);
      copy_pixels(band.image, y, {left + first, left + end}, group, to + first * channels_);
      fill_floats(0, (pixels - end) * channels_, to + end * channels_);
    }
  }

  // The planes that a window spans lie side by side in each pixel, as if they were more channels.
  void copy_pixels(i64 image, i64 y, Range xs, i64 group, f32* to) const {
    const Planes& planes = problem_.planes;
    const i64 own = problem_.input.sizes[3] / problem_.groups;
    const Strided line = matrix_at(problem_.input, image / planes.outputs, y).from(xs.begin, group * own);
    for (i64 tap = 0; tap < planes.taps; ++tap, to += own) {
      const i64 plane = image % planes.outputs * planes.stride - planes.padding + tap * planes.dilation;
      if (plane < 0 || plane >= planes.count) {
        for (i64 x = 0; x < xs.size(); ++x) fill_floats(0, own, to + x * channels_);
      } else {
        copy_matrix({line.data + plane * planes.floats_apart, line.row_stride, line.column_stride}, xs.size(),
                    own, to, channels_);
      }
    }
  }

  // Bands are then whole lines, so that all sums have one order.
  bool slides() const {
    const bool has_plain_rows =
        window_.size[1] == sliding_taps && window_.stride[1] == 1 && window_.dilation[1] == 1;
    // Deep sums gain by staying in registers, until the pixels are so far apart that they share cache sets.
    const bool gains =
        problem_.filters / problem_.groups <= panel_width || (channels_ >= 128 && channels_ <= 256);
    return lanes == panel_width && !may_skip() && has_plain_rows && gains &&
           window_.output[1] >= fewest_sliding_outputs && window_.output[1] <= most_block_rows;
  }

  void slide_along(const Band& band, const CacheBlock& block, const f32* inputs, f32* out) const {
    const i64 depth = window_.size[0] * sliding_taps * channels_,
              line_floats = reach(1, band.xs.size()) * channels_;
    const f32* weights =
        problem_.packed + block.index * round_up(problem_.filters / problem_.groups, panel_width) * depth;
    for (i64 column = block.columns.begin; column < block.columns.end; column += panel_width) {
      for (i64 line = 0; line < band.ys.size(); ++line) {
        slide({.inputs = inputs + line * window_.stride[0] * line_floats,
               .weights = weights + column * depth,
               .window_rows = window_.size[0],
               .row_stride = window_.dilation[0] * line_floats,
               .channels = channels_,
               .outputs = band.xs.size(),
               .out = out + line * band.xs.size() * block.out_stride + column - block.columns.begin,
               .out_stride = block.out_stride,
               .filters = lesser(panel_width, block.columns.end - column)});
      }
    }
  }

  // All lines pass over a slice of the weights while it is in L1.
  void multiply(const Band& band, const CacheBlock& block, f32* inputs, f32* out) const {
    const i64 depth = window_.size[0] * window_.size[1] * channels_,
              filters = problem_.filters / problem_.groups;
    const i64 line_floats = reach(1, band.xs.size()) * channels_;
    const f32* weights = problem_.packed + block.index * round_up(filters, panel_width) * depth;
    const i64 dense_slice = filters > 2 * panel_width ? 96 : 192;
    const Split slices = Split::at_most(may_skip() ? sparse_slice : dense_slice, run_floats(), 4);
    const i64 floats = reach(0, band.ys.size()) * line_floats;
    const u8* nonzeros =
        may_skip() ? find_nonzeros({inputs, 0}, 1, floats, problem_.most_density, inputs + floats).bits
                   : nullptr;
    const Split prefetches{sparse_slice, 1, band.ys.size()};
    Strip strip{.left_stride = window_.stride[1] * channels_,
                .panel_stride = depth * panel_width,
                .out_stride = block.out_stride,
                .rows = band.xs.size()};
    for (i64 column = block.columns.begin; column < block.columns.end; column += strip.columns) {
      const i64 rest = block.columns.end - column;
      strip.columns = nonzeros != nullptr ? sparse_strip_columns(rest) : lesser(rest, tile_columns);
      for (i64 tap = 0; tap * channels_ < depth; tap += run_taps_) {
        const f32* run = inputs + tap / window_.size[1] * window_.dilation[0] * line_floats +
                         tap % window_.size[1] * window_.dilation[1] * channels_;
        for (i64 part = 0; part < slices.parts; ++part) {
          const Range steps = slices[part];
          strip.right = weights + column * depth + (tap * channels_ + steps.begin) * panel_width;
          strip.depth = steps.size();
          strip.accumulates = tap > 0 || part > 0;
          strip.upcoming = strip.right + strip.depth * panel_width;
          for (i64 line = 0; line < band.ys.size(); ++line) {
            strip.left = run + line * window_.stride[0] * line_floats + steps.begin;
            strip.out = out + line * strip.rows * block.out_stride + column - block.columns.begin;
            nonzeros == nullptr
                ? multiply_strip<Operands::packed>(strip)
                : multiply_sparse_strip(strip, {nonzeros, strip.left - inputs, strip.left_stride},
                                        bits_in(prefetches[line]));
          }
        }
      }
    }
  }

  const Convolution& problem_;
  const Window& window_;
  i64 channels_, run_taps_;  // The second is how many taps of a window's row lie side by side.
};

}  // namespace

bool suits_bands(const Convolution& problem) {
  constexpr i64 least_width = 10, least_run = 32;
  const Window& window = problem.window;
  const Bands bands(problem);
  if (problem.input.strides[3] != 1) return true;
  return problem.filters / problem.groups <= 1024 && window.output[1] >= least_width &&
         window.output[0] * problem.input.sizes[0] * problem.filters > 0 && bands.run_floats() >= least_run &&
         window.size[0] * window.size[1] > window.stride[0] * window.stride[1] &&
         bands.floats_for(window.output[1] <= most_block_rows ? window.output[1] : most_block_rows / 2) <=
             most_band_floats;
}

bool convolve_bands(rt::Call* call, const Convolution& problem, const Products& products) {
  if (products.rows == 0 || products.columns == 0) return true;
  const Bands bands(problem);
  const i64 threads = useful_threads(call, products.work());
  Grid grid{
      bands.rows_of(products.rows),
      Split::at_most(most_block_columns, products.columns, column_unit(products, threads, tile_columns)),
      threads};
  grid.balance(products.count);
  return compute_blocks(call, products, grid, bands.buffer_floats_for(grid.rows.longest()), problem.result,
                        [&](const CacheBlock& block, f32* buffer) { bands.compute(block, buffer); });
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
