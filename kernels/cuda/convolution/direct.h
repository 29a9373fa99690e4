// Direct convolution, for depthwise and other groups that are too small for tensor cores.
//
// A thread keeps the sums of a few neighbouring filters at a tile of positions in registers. It loads each
// line of the input that the tile needs once, and adds it to every position whose window holds it. The
// positions lie one dilation apart, so their windows overlap whatever the dilation. Neighbouring threads take
// neighbouring filters, and so read and write whole cache lines.
#pragma once

#include "kernels/cuda/memory.h"
#include "kernels/cuda/patches.h"

namespace ingot::cuda {

struct DirectAxis {
  int positions;  // Of the tile.
  int window, stride;

  [[nodiscard]] constexpr int reach(int taps) const { return (positions - 1) * stride + taps; }
};

struct DirectTiling {
  DirectAxis y, x;
  int groups, filters;  // A thread takes this many filters of each of this many groups.
  int channels;         // Of each group, at each step. With several groups, they are all that there are.
  int taps;             // Along x, at each step.
  bool unrolls_lines;   // Each weight is then loaded once.
};

template <class T>
struct DirectConvolution {
  Patches<T> input;
  const f32* weights;  // [channels of a group, z, y, x, filters]
  u32 planes;          // Of the result, in all images.
  u32 filters, groups;
};

template <class T, DirectTiling tiling>
class DirectTile {
 public:
  static constexpr int lanes = tiling.groups * tiling.filters;
  using Sums = f32[tiling.y.positions * tiling.x.positions][lanes];

  INGOT_INLINE explicit DirectTile(const DirectConvolution<T>& problem) : problem_(problem) {
    u64 rest = static_cast<u64>(blockIdx.x) * blockDim.x + threadIdx.x;
    filter_tile_ = next_digit(rest, problem.filters / lanes);
    x_ = next_position(rest, problem.input.x, tiling.x.positions);
    y_ = next_position(rest, problem.input.y, tiling.y.positions);
    plane_ = rest;
  }

  INGOT_INLINE bool exists() const { return plane_ < problem_.planes; }
  INGOT_INLINE u32 filter_tile() const { return filter_tile_; }
  INGOT_INLINE u32 plane() const { return plane_; }
  INGOT_INLINE u32 y() const { return y_; }  // Of the first position.
  INGOT_INLINE u32 x() const { return x_; }

  INGOT_INLINE void convolve(Sums& sums) const {
    const u32 filter = filter_tile_ * lanes;
    const Patches<T> input = problem_.input.of_group(filter / (problem_.filters / problem_.groups));
    const Row first = input.row(plane_, y_, x_);
#pragma unroll 1
    for (u32 tap = 0; tap < input.z.window; ++tap) {
      const int back = tap * input.z.dilation;
      if (!input.z.has(first.z + back)) continue;
#pragma unroll 1
      for (u32 channel = 0; channel < input.channels; channel += tiling.channels) {
        add_plane({first.corner + back * input.z.pitch + channel, 0, first.y, first.x},
                  problem_.weights + channel * channel_pitch() + tap * plane_pitch() + filter, sums);
      }
    }
  }

 private:
  using Row = typename Patches<T>::Row;
  static constexpr int width = tiling.groups * tiling.channels;  // Of a load from the input.
  static constexpr int lines = tiling.y.reach(tiling.y.window);

  INGOT_INLINE static u32 next_digit(u64& rest, u32 radix) {
    const u32 digit = rest % radix;
    rest /= radix;
    return digit;
  }

  // As many tiles as the dilation interleave.
  INGOT_INLINE static u32 next_position(u64& rest, const PatchAxis& axis, int positions) {
    if (positions == 1) return next_digit(rest, axis.output);
    const u32 span = positions * axis.dilation;
    const u32 phase = next_digit(rest, axis.dilation);
    return next_digit(rest, (axis.output + span - 1) / span) * span + phase;
  }

  INGOT_INLINE i64 plane_pitch() const { return i64{tiling.y.window} * tiling.x.window * problem_.filters; }
  INGOT_INLINE i64 channel_pitch() const { return problem_.input.z.window * plane_pitch(); }

  INGOT_INLINE void add_plane(const Row& first, const f32* weights, Sums& sums) const {
    constexpr int left_over = tiling.x.window % tiling.taps;
#pragma unroll(tiling.unrolls_lines ? lines : 1)
    for (int line = 0; line < lines; ++line) {
#pragma unroll 1
      for (int tap = 0; tap < tiling.x.window - left_over; tap += tiling.taps)
        add_line<tiling.taps>(first, line, tap, weights, sums);
      if constexpr (left_over > 0)
        add_line<left_over>(first, line, tiling.x.window - left_over, weights, sums);
    }
  }

  template <int count>
  INGOT_INLINE void load_line(const Row& first, int line, int column, f32 (&pixels)[count][width]) const {
    const Patches<T>& input = problem_.input;
    const int down = line * input.y.dilation;
    const T* from = first.corner + down * input.y.pitch + column * input.x.dilation * input.x.pitch;
    const u32 size = input.y.has(first.y + down) ? input.x.size : 0;
#pragma unroll
    for (int i = 0; i < count; ++i) {
      const bool is_inside = static_cast<u32>(first.x + (column + i) * input.x.dilation) < size;
      const auto pixel = load<width, aligned>(from + i * input.x.dilation * input.x.pitch, Whole{is_inside});
#pragma unroll
      for (int channel = 0; channel < width; ++channel) pixels[i][channel] = pixel[channel];
    }
  }

  template <int taps>
  INGOT_INLINE void add_line(const Row& first, int line, int first_tap, const f32* weights,
                             Sums& sums) const {
    f32 pixels[tiling.x.reach(taps)][width];
    load_line(first, line, first_tap, pixels);
#pragma unroll
    for (int y = 0; y < tiling.y.positions; ++y) {
      const int down = line - y * tiling.y.stride;
      if (down < 0 || down >= tiling.y.window) continue;
      const f32* from = weights + static_cast<i64>(down * tiling.x.window + first_tap) * problem_.filters;
#pragma unroll
      for (int tap = 0; tap < taps; ++tap)
        add_tap(pixels + tap, from + tap * i64{problem_.filters}, sums + y * tiling.x.positions);
    }
  }

  INGOT_INLINE void add_tap(const f32 (*pixels)[width], const f32* weights, f32 (*sums)[lanes]) const {
#pragma unroll
    for (int channel = 0; channel < tiling.channels; ++channel) {
      const auto weight = load<lanes, aligned>(weights + channel * channel_pitch(), Whole{true});
#pragma unroll
      for (int x = 0; x < tiling.x.positions; ++x) {
#pragma unroll
        for (int lane = 0; lane < lanes; ++lane) {
          const f32 pixel = pixels[x * tiling.x.stride][lane / tiling.filters * tiling.channels + channel];
          sums[x][lane] = fma(pixel, weight[lane], sums[x][lane]);
        }
      }
    }
  }

  DirectConvolution<T> problem_;
  u32 filter_tile_, plane_, y_, x_;
};

}  // namespace ingot::cuda
