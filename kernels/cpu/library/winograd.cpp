// 3 x 3 convolution by Winograd's transforms: a tile of n x n outputs takes (n + 2)^2 products with the
// channels, where the direct way takes 9 n^2. Each task transforms, multiplies and delivers its own tiles.
#include "kernels/cpu/library/product.h"
#include "kernels/cpu/library/tile.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr i64 least_block_tiles = 48;
constexpr i64 most_block_tiles = 72;
constexpr i64 most_block_filters = 512;
constexpr i64 least_running_terms = 32;
constexpr i64 most_running_sums = 8;
// Larger weights come from further away, so more tiles share them.
constexpr i64 least_channels_per_tile = 4;

constexpr f32 a = winograd_inner_point, b = winograd_outer_point;

INGOT_INLINE Floats plus_times(Floats x, f32 factor, Floats y) { return fma(Floats(factor), y, x); }

INGOT_INLINE void transform_inputs(const Floats (&d)[4], Floats (&t)[4]) {
  t[0] = d[2] - d[0];
  t[1] = d[2] + d[1];
  t[2] = d[2] - d[1];
  t[3] = d[3] - d[1];
}

INGOT_INLINE void transform_inputs(const Floats (&d)[6], Floats (&t)[6]) {
  const Floats inner_even = plus_times(d[4], -b * b, d[2]), inner_odd = plus_times(d[3], -b * b, d[1]);
  const Floats outer_even = plus_times(d[4], -a * a, d[2]), outer_odd = plus_times(d[3], -a * a, d[1]);
  t[0] = plus_times(inner_even, -a * a, plus_times(d[2], -b * b, d[0]));
  t[1] = plus_times(inner_even, a, inner_odd);
  t[2] = plus_times(inner_even, -a, inner_odd);
  t[3] = plus_times(outer_even, b, outer_odd);
  t[4] = plus_times(outer_even, -b, outer_odd);
  t[5] = plus_times(plus_times(d[5], -b * b, d[3]), -a * a, inner_odd);
}

INGOT_INLINE void transform_products(const Floats (&m)[4], Floats (&y)[2]) {
  y[0] = m[0] + (m[1] + m[2]);
  y[1] = m[3] + (m[1] - m[2]);
}

INGOT_INLINE void transform_products(const Floats (&m)[6], Floats (&y)[4]) {
  const Floats inner_even = m[1] + m[2], inner_odd = m[1] - m[2];
  const Floats outer_even = m[3] + m[4], outer_odd = m[3] - m[4];
  y[0] = m[0] + inner_even + outer_even;
  y[1] = plus_times(a * inner_odd, b, outer_odd);
  y[2] = plus_times(a * a * inner_even, b * b, outer_even);
  y[3] = plus_times(plus_times(m[5], a * a * a, inner_odd), b * b * b, outer_odd);
}

// Applies `transform` down the columns of a square, and then along its rows.
template <int from, int to, class Read, class Transform, class Write>
INGOT_INLINE void transform_square(const Read& read, const Transform& transform, const Write& write) {
  Floats halfway[to][from], line[from], transformed[to];
#pragma unroll
  for (int x = 0; x < from; ++x) {
#pragma unroll
    for (int y = 0; y < from; ++y) line[y] = read(y * from + x);
    transform(line, transformed);
#pragma unroll
    for (int y = 0; y < to; ++y) halfway[y][x] = transformed[y];
  }
#pragma unroll
  for (int y = 0; y < to; ++y) {
    transform(halfway[y], transformed);
#pragma unroll
    for (int x = 0; x < to; ++x) write(y * to + x, transformed[x]);
  }
}

// The image and the first output of a tile.
struct Corner {
  i64 image, y, x;
};

// A matrix [tiles][width] for each element of a transformed tile.
struct Stack {
  Stack(i64 tiles, i64 width) : row_stride(whole_lines(width)), stride(buffered_stride(tiles * row_stride)) {}
  i64 row_stride, stride;
};

template <int tile>
class Winograd {
 public:
  Winograd(const View<const f32>& input, const WinogradWeights& weights, i64 filters, const Window& window)
      : input_(input),
        weights_(weights),
        window_(window),
        channels_(input.sizes[3]),
        filters_(filters),
        tiles_down_(ceil_div(window.output[0], tile)),
        tiles_across_(ceil_div(window.output[1], tile)) {}

  [[nodiscard]] bool run(rt::Call* call, const Result& result) const {
    const i64 tiles = input_.sizes[0] * tiles_down_ * tiles_across_;
    if (tiles == 0 || filters_ == 0) return true;
    const i64 tallest =
        lesser(most_block_tiles, greater(least_block_tiles, channels_ / least_channels_per_tile));
    Grid grid{Split::at_most(tallest, tiles, tile_rows),
              Split::at_most(most_block_filters, filters_, tile_columns),
              useful_threads(call, Products{elements, tiles, channels_, filters_}.work())};
    grid.balance(1);
    const Stack inputs(grid.rows.longest(), channels_), products(grid.rows.longest(), grid.columns.longest());
    const i64 floats =
        elements * (inputs.stride + products.stride) + inputs.row_stride + outputs * products.row_stride;
    return run_tasks(
        call, {grid.rows.parts * grid.columns.parts, grid.threads, floats}, [&](i64 task, f32* buffer) {
          const Range rows = grid.rows[task / grid.columns.parts],
                      filters = grid.columns[task % grid.columns.parts];
          f32* multiplied = buffer + elements * inputs.stride;
          f32* zeros = multiplied + elements * products.stride;
          f32* finished = zeros + inputs.row_stride;
          fill_floats(0, inputs.row_stride, zeros);
          for (i64 i = 0; i < rows.size(); ++i) {
            transform_tile(corner_of(rows.begin + i), zeros, buffer + i * inputs.row_stride, inputs.stride);
          }
          for (i64 element = 0; element < elements; ++element) {
            multiply_element(element, {buffer + element * inputs.stride, inputs.row_stride},
                             {0, rows, filters, multiplied + element * products.stride, products.row_stride});
          }
          for (i64 i = 0; i < rows.size(); ++i) {
            finish_tile(corner_of(rows.begin + i), filters, multiplied + i * products.row_stride, products,
                        finished);
            deliver_tile(corner_of(rows.begin + i), filters, {finished, products.row_stride}, result);
          }
        });
  }

 private:
  static constexpr int side = tile + 2, elements = side * side, outputs = tile * tile;

  [[nodiscard]] Corner corner_of(i64 index) const {
    const i64 line = index / tiles_across_;
    return {line / tiles_down_, line % tiles_down_ * tile, index % tiles_across_ * tile};
  }

  [[nodiscard]] Operand panels_of(i64 element, Range filters) const {
    const f32* matrix = weights_.transformed + element * round_up(filters_, panel_width) * channels_;
    return packed_part(matrix, channels_, {}, filters);
  }

  // The transforms magnify the rounding errors of the sums, and those grow with the length of a running sum.
  void multiply_element(i64 element, Operand left, const Block& block) const {
    const i64 terms = greater(least_running_terms, channels_ / (tile == 2 ? 1 : most_running_sums));
    multiply_block(left, panels_of(element, block.columns), {channels_, terms}, block, false,
                   panels_of((element + 1) % elements, block.columns).data);
  }

  // The input at an offset from the first that a tile needs, or null in the padding.
  [[nodiscard]] const f32* pixel(const Corner& corner, i64 down, i64 across) const {
    const i64 y = corner.y + down - window_.padding[0], x = corner.x + across - window_.padding[1];
    if (y < 0 || y >= input_.sizes[1] || x < 0 || x >= input_.sizes[2]) return nullptr;
    return input_.data + corner.image * input_.strides[0] + y * input_.strides[1] + x * input_.strides[2];
  }

  void transform_tile(const Corner& corner, const f32* zeros, f32* to, i64 stride) const {
    const f32* pixels[elements];
    for (int y = 0; y < side; ++y) {
      for (int x = 0; x < side; ++x) {
        const f32* found = pixel(corner, y, x);
        pixels[y * side + x] = found != nullptr ? found : zeros;
      }
    }
    for_each_vector(channels_, [&](i64 channel, auto span) {
      f32* next = to + channel;
      transform_square<side, side>([&](int element) { return load(pixels[element] + channel, span); },
                                   [](const auto& from, auto& into) { transform_inputs(from, into); },
                                   [&](int, Floats value) {
                                     store(next, value, Full{});
                                     next += stride;
                                   });
    });
  }

  // Writes the tile's outputs, one row of `filters` each.
  void finish_tile(const Corner& corner, Range filters, const f32* from, Stack products, f32* to) const {
    for_each_vector(filters.size(), [&](i64 j, auto span) {
      Floats total = 0;
      transform_square<side, tile>(
          [&](int element) { return load(from + element * products.stride + j, span); },
          [](const auto& line, auto& into) { transform_products(line, into); },
          [&](int output, Floats value) {
            store(to + output * products.row_stride + j, value, Full{});
            // Between them, the corners depend on every product.
            if (output / tile % (tile - 1) + output % tile % (tile - 1) == 0) total += value;
          });
      if (!all(eq(total * 0, Floats(0))))
        convolve_directly(corner, filters.begin + j, to + j, products.row_stride);
    });
  }

  // The transforms spread an infinity or a NaN over the whole tile, which the definition does not.
  [[gnu::noinline]] void convolve_directly(const Corner& corner, i64 filter, f32* to, i64 stride) const {
    constexpr i64 taps = 9;
    const f32* column =
        weights_.packed + filter / panel_width * panel_width * taps * channels_ + filter % panel_width;
    for (int output = 0; output < outputs; ++output) {
      Floats sum = 0;
#pragma nounroll
      for (i64 tap = 0; tap < taps; ++tap) {
        const f32* input = pixel(corner, output / tile + tap / 3, output % tile + tap % 3);
#pragma nounroll
        for (i64 k = 0; k < channels_; ++k) {
          const Floats weights = load(column + (tap * channels_ + k) * panel_width, Full{});
          sum = plus_times(sum, input != nullptr ? input[k] : 0, weights);
        }
      }
      store(to + output * stride, sum, Full{});
    }
  }

  void deliver_tile(const Corner& corner, Range filters, Operand finished, const Result& result) const {
    const i64 width = lesser(tile, window_.output[1] - corner.x);
    for (i64 y = 0; y < lesser(tile, window_.output[0] - corner.y); ++y) {
      const i64 row = (corner.image * window_.output[0] + corner.y + y) * window_.output[1] + corner.x;
      deliver({finished.data + y * tile * finished.stride, finished.stride}, {row, row + width}, filters,
              filters_, result);
    }
  }

  const View<const f32>& input_;
  const WinogradWeights& weights_;
  const Window& window_;
  i64 channels_, filters_, tiles_down_, tiles_across_;
};

}  // namespace

bool winograd_convolution(rt::Call* call, const View<const f32>& input, const WinogradWeights& weights,
                          i64 filters, const Window& window, const Result& result) {
  if (weights.tile == 2) return Winograd<2>(input, weights, filters, window).run(call, result);
  return Winograd<4>(input, weights, filters, window).run(call, result);
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
