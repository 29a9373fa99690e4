// Windows three wide at stride 1, for one panel of filters. Each input is loaded once for its three taps,
// where a tile of one panel would need a load for each FMA.
#pragma once

#include "kernels/cpu/library/blocks.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {

constexpr int sliding_taps = 3, fewest_sliding_outputs = 8, most_sliding_outputs = 14;

struct SlidingLine {
  const f32* inputs;   // [window row][pixel][channel], padded.
  const f32* weights;  // [window row][tap][channel][panel_width]
  i64 window_rows, row_stride, channels, outputs;
  f32* out;
  i64 out_stride, filters;
};

template <int outputs>
void slide_over(const SlidingLine& given, i64 first) {
  const SlidingLine line = given;
  const i64 channels = line.channels;
  Floats sums[outputs] = {};
  for (i64 row = 0; row < line.window_rows; ++row) {
    const f32* inputs = line.inputs + row * line.row_stride + first * channels;
    const f32* weights = line.weights + row * sliding_taps * channels * panel_width;
#pragma nounroll
    for (i64 channel = 0; channel < channels; ++channel, ++inputs, weights += panel_width) {
      Floats factors[sliding_taps];
#pragma unroll
      for (int tap = 0; tap < sliding_taps; ++tap)
        factors[tap] = load_all(weights + tap * channels * panel_width);
      const f32* base = inputs;
#pragma unroll
      for (int pixel = 0; pixel < outputs + sliding_taps - 1; ++pixel) {
        // Hiding each third pixel's address keeps the others from taking a register each.
        if (pixel > 0 && pixel % 3 == 0) {
          base += 3 * channels;
          asm("" : "+r"(base));
        }
        const Floats input = base[pixel % 3 * channels];
#pragma unroll
        for (int tap = 0; tap < sliding_taps; ++tap) {
          if (pixel >= tap && pixel - tap < outputs)
            sums[pixel - tap] = fma(input, factors[tap], sums[pixel - tap]);
        }
      }
    }
  }
  const Mask wanted = live(Tail{line.filters});
#pragma unroll
  for (int x = 0; x < outputs; ++x) store_some(line.out + (first + x) * line.out_stride, sums[x], wanted);
}

// The last tile overlaps the one before it.
template <int outputs = most_sliding_outputs>
void slide(const SlidingLine& line) {
  const i64 tiles = ceil_div(line.outputs, most_sliding_outputs);
  if constexpr (outputs > fewest_sliding_outputs) {
    if (tiles * (outputs - 1) >= line.outputs) return slide<outputs - 1>(line);
  }
  for (i64 tile = 0; tile < tiles; ++tile)
    slide_over<outputs>(line, lesser(tile * outputs, line.outputs - outputs));
}

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
