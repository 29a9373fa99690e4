// The two loops over narrow weights, for each kind of code.
#include "kernels/cpu/library/narrow/decoders.h"
#include "kernels/cpu/library/narrow/product.h"

namespace ingot::cpu {
inline namespace INGOT_LEVEL {
namespace {

constexpr i64 line_bytes = 64;
template <class Decoder>
constexpr i64 run_bytes = run_steps * panel_width * Decoder::bits / 8;

template <class Decoder>
INGOT_INLINE const char* run_at(const NarrowWeights& weights, i64 depth, i64 panel, i64 step) {
  return static_cast<const char*>(weights.codes) +
         (panel * ceil_div(depth, run_steps) + step / run_steps) * run_bytes<Decoder>;
}

template <class Decoder, int locality>
INGOT_INLINE void prefetch_run(const char* run) {
#pragma unroll
  for (i64 line = 0; line < run_bytes<Decoder>; line += line_bytes)
    __builtin_prefetch(run + line, 0, locality);
}

INGOT_INLINE Panel rounded_pair(Panel low, Panel high) {
#ifdef __AVX512F__
  Lanes<u16, 2 * lanes> halves;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(halves) : "v"(low), "v"(high));
#define INGOT_PAIR(lane) (lane), lanes + (lane)
  return same_bits<Panel>(__builtin_shufflevector(halves, halves, INGOT_LANES(INGOT_PAIR)));
#undef INGOT_PAIR
#else
  const auto pair = [](Floats a, Floats b) {
    return bit_cast<f32>(bf16_rounding(a) >> 16 | (bf16_rounding(b) & 0xffff0000U));
  };
  return same_bits<Panel>(Halves<Floats>{pair(low.lo, high.lo), pair(low.hi, high.hi)});
#endif
}

// `each` steps make a word.
template <class Decoder, int each>
void unpack(const NarrowWeights& weights, i64 depth, i64 panel, Range steps, f32* to) {
  Decoder decoder(weights, panel);
  const PanelFactors scales(weights.scales, panel);
  const i64 group_steps = depth / weights.groups,
            panel_bytes = ceil_div(depth, run_steps) * run_bytes<Decoder>;
  const char* run = run_at<Decoder>(weights, depth, panel, steps.begin);
  for (i64 k = steps.begin, group = k / group_steps; k < steps.end; ++group) {
    const Panel scale = scales[group];
    decoder.begin_group(group, scale);
    const i64 end = lesser(steps.end, (group + 1) * group_steps);
    const auto unpack_run = [&](i64 count) __attribute__((always_inline)) {
      const auto weight = [&](int step) __attribute__((always_inline)) {
        return Decoder::applies_scale ? decoder.at(run, step) : decoder.at(run, step) * scale;
      };
      prefetch_run<Decoder, 2>(run + panel_bytes);
      Panel words[run_steps / each];
#pragma unroll
      for (int step = 0; step < run_steps; step += each)
        words[step / each] = each == 1 ? weight(step) : rounded_pair(weight(step), weight(step + each - 1));
#pragma unroll
      for (int word = 0; word < run_steps / each; ++word) {
        if (word * each < count) __builtin_memcpy(to + word * panel_width, &words[word], sizeof(Panel));
      }
      k += run_steps, run += run_bytes<Decoder>, to += run_steps / each * panel_width;
    };
    while (k + run_steps <= end) unpack_run(run_steps);
    if (k < end) unpack_run(end - k);
  }
}

// Each group is summed apart, and then scaled. Its steps take turns among several sums, to hide the FMA's
// latency.
template <class Decoder, int rows>
INGOT_INLINE void stream_panel(const NarrowWeights& weights, i64 depth, i64 panel, Operand left,
                               Panel (&totals)[rows]) {
  constexpr int chains = lanes == 16 ? (rows <= 2 ? 4 : rows <= 6 ? 2 : 1) : rows == 1 ? 2 : 1;
  constexpr i64 prefetch_bytes = 2048;
  Decoder decoder(weights, panel);
  const PanelFactors scales(weights.scales, panel);
  const i64 groups = weights.groups, group_runs = ceil_div(depth / groups, run_steps);
  const char* run = run_at<Decoder>(weights, depth, panel, 0);
  const f32* factors = left.data;
  for (i64 group = 0; group < groups; ++group) {
    const Panel scale = scales[group];
    decoder.begin_group(group, scale);
    Panel sums[rows][chains] = {};
#pragma nounroll
    for (i64 rest = group_runs; rest > 0; --rest, run += run_bytes<Decoder>, factors += run_steps) {
      prefetch_run<Decoder, 3>(run + prefetch_bytes);
#pragma unroll
      for (int step = 0; step < run_steps; ++step) {
        const Panel weight = decoder.at(run, step);
#pragma unroll
        for (int row = 0; row < rows; ++row) {
          Panel& sum = sums[row][step % chains];
          sum = __builtin_elementwise_fma(Panel(factors[row * left.stride + step]), weight, sum);
        }
      }
    }
#pragma unroll
    for (int row = 0; row < rows; ++row) {
#pragma unroll
      for (int chain = 1; chain < chains; ++chain) sums[row][0] += sums[row][chain];
      totals[row] = Decoder::applies_scale ? totals[row] + sums[row][0]
                                           : __builtin_elementwise_fma(sums[row][0], scale, totals[row]);
    }
  }
}

template <class Decoder, int rows = streamed_band>
void stream_band(const NarrowWeights& weights, i64 depth, i64 panel, Operand left, const CacheBlock& block) {
  if constexpr (rows > 1) {
    if (block.rows.size() < rows) return stream_band<Decoder, rows - 1>(weights, depth, panel, left, block);
  }
  for (i64 column = 0; column < block.columns.size(); column += panel_width, ++panel) {
    Panel totals[rows] = {};
    stream_panel<Decoder>(weights, depth, panel, left, totals);
#pragma unroll
    for (int row = 0; row < rows; ++row) {
      const Panel total = totals[row];
      copy_floats(reinterpret_cast<const f32*>(&total), lesser(panel_width, block.columns.size() - column),
                  block.out + row * block.out_stride + column);
    }
  }
}

template <class Decoder>
void stream(const NarrowWeights& weights, i64 depth, i64 panel, Operand left, const CacheBlock& block) {
  const Split bands = Split::at_most(streamed_band, block.rows.size(), 1);
  const i64 width = bands.parts == 1 ? block.columns.size() : 4 * panel_width;
  for (i64 column = 0; column < block.columns.size(); column += width) {
    for (i64 band = 0; band < bands.parts; ++band) {
      const i64 top = bands[band].begin;
      stream_band<Decoder>(weights, depth, panel + column / panel_width,
                           {left.data + top * left.stride, left.stride},
                           {block.index, bands[band], clipped(column, width, block.columns.size()),
                            block.out + top * block.out_stride + column, block.out_stride});
    }
  }
}

template <class Decoder>
constexpr Codec codec_of{unpack<Decoder, 1>, unpack<Decoder, 2>, stream<Decoder>};

}  // namespace

const Codec f16_codec = codec_of<F16Decoder>;
const Codec bf16_codec = codec_of<Bf16Decoder>;
const Codec f8e4m3_codec = codec_of<Float8Decoder<f8e4m3>>;
const Codec f8e5m2_codec = codec_of<Float8Decoder<f8e5m2>>;
const Codec int8_codec = codec_of<IntegerDecoder<8>>;
const Codec int4_codec = codec_of<IntegerDecoder<4>>;
const Codec offset_int8_codec = codec_of<OffsetDecoder<8>>;
const Codec offset_int4_codec = codec_of<OffsetDecoder<4>>;
const Codec table_codec = codec_of<TableDecoder>;

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
