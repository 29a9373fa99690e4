// The hand-written kernels. They are compiled once for each CPU level when ingot is built, so a
// model pays no compile time for them. Strides count elements. Each returns false if the call has failed.
#pragma once

#include "kernels/cells.h"
#include "kernels/cpu/agreed_sizes.h"
#include "kernels/cpu/packing.h"
#include "kernels/element_types.h"
#include "runtime/program.h"

// INGOT_LEVEL names the CPU level, so that one level's code cannot replace another's.
namespace ingot::cpu {
inline namespace INGOT_LEVEL {

// Generated code that consumes a finished block of a product while it is in the cache. Element (row,
// column) is at block[(row - row_begin) * stride + (column - column_begin)]. Each element comes once.
struct Epilogue {
  void (*apply)(const void* closure, const f32* block, i64 stride, i64 row_begin, i64 row_end,
                i64 column_begin, i64 column_end);
  const void* closure;
  // Arrays laid out like the dense result that `apply` reads or writes, or null. They are only prefetched.
  const f32* streams[most_streams];
};

// A dense row-major result goes to `data`, or through `epilogue` when `data` is null.
struct Result {
  f32* data;
  Epilogue epilogue;
  i64 first_row = 0;  // The number by which the epilogue knows row 0.
};

// A strided view of rank 4. Any stride may be zero.
template <class T>
struct View {
  T* data;
  i64 sizes[4];
  i64 strides[4];
};

// [b0, b1, rows, depth] x [b0, b1, depth, columns]. The result's rows run over (b0, b1, rows).
struct Gemm {
  View<const f32> left, right;
  Result result;
};
bool matmul(rt::Call* call, const Gemm& problem);
// Each word of both is two steps of the depth in bfloat16. Sizes and strides count words.
bool pair_matmul(rt::Call* call, const Gemm& problem);

// The same with one packed right-hand side.
struct PackedGemm {
  View<const f32> left;
  const f32* packed;
  i64 columns;
  Result result;
  // Zeros of the left are skipped where up to this share of a block is not zero. The weights are then finite.
  f32 most_density = 0;
};
bool matmul_packed(rt::Call* call, const PackedGemm& problem);

// The same in float64. Sizes and strides count numbers, and each row is dense. A packed right-hand side has
// half as many columns in a panel.
struct DoubleGemm {
  View<const f32> left, right;
  bool is_packed;
  i64 columns;
  Result result;
};
bool double_matmul(rt::Call* call, const DoubleGemm& problem);

struct Window {
  i64 size[2];
  i64 stride[2];
  i64 padding[2];  // Before the first element; the output size implies the rest.
  i64 dilation[2];
  i64 output[2];
};

// A third axis of space, before the other two. Its taps come just outside the channels among the weights, and
// its outputs just inside the batch among the result's rows.
struct Planes {
  bool is_present = false;
  i64 count = 1, floats_apart = 0;
  i64 taps = 1, stride = 1, padding = 0, dilation = 1, outputs = 1;
};

// `input` is [batch, height, width, channels], with unit stride along one of the last two. Each group's
// weights are packed in turn, with depth running over (window row, window column, channel of the group). The
// result's rows run over (batch, output row, output column) and its columns over the `filters`.
struct Convolution {
  View<const f32> input;
  const f32* packed;
  i64 filters, groups;
  Window window;
  Result result;
  Planes planes = {};
  f32 most_density = 0;  // As in PackedGemm.
};
bool convolution(rt::Call* call, const Convolution& whole);

// One direction of a recurrent layer. `inputs` is [time, batch, gates * width], with dense rows. The weights'
// panels run over (group of `panel_width` units, gate), and the rest is dense.
struct RecurrentPass {
  const f32* inputs;
  i64 time_stride, row_stride;
  const f32 *packed, *bias, *hidden, *memory;
  bool is_backward;
};

// `outputs` is [time, batch, passes, width], and an LSTM's last `memory` [passes, batch, width].
struct RecurrentLayer {
  Cell cell;
  RecurrentPass passes[2];
  i64 pass_count, time, batch, width;
  f32 *outputs, *memory;
};
bool recur(rt::Call* call, const RecurrentLayer& layer);

// One number for each group and column, in panels. A stride is 0 where they are all alike.
struct Factors {
  const void* data;
  DType type;
  i64 panel_stride, group_stride;
};

// How codes become floats. Integers count from 0. Only the `offset` kinds have offsets, or fractional zeros.
struct Codec;
extern const Codec f16_codec, bf16_codec, f8e4m3_codec, f8e5m2_codec, int8_codec, int4_codec,
    offset_int8_codec, offset_int4_codec, table_codec;

// A weight is (code - zero) * scale + offset.
struct NarrowWeights {
  const Codec* codec;  // Null for signed bytes, which multiply bytes.
  const void* codes;
  i64 groups = 1;  // Along the depth.
  Factors scales = {}, zeros = {}, offsets = {};
  const f32* table = nullptr;  // Of 16.
};

// What each 32 bits of a left operand hold. Its sizes and strides count these words. Unsigned bytes give sums
// in int32, whose bits the result passes on.
enum class Words : u8 { floats, bf16_pairs, byte_quads };

struct NarrowGemm {
  View<const f32> left;
  Words words;
  NarrowWeights weights;
  i64 columns;
  Result result;
};
bool narrow_matmul(rt::Call* call, const NarrowGemm& problem);

struct NarrowConvolution {
  View<const f32> input;
  Words words;
  u32 padding;  // The word that stands for zeros.
  NarrowWeights weights;
  i64 filters, groups;
  Window window;
  Result result;
};
bool narrow_convolution(rt::Call* call, const NarrowConvolution& problem);

// A convolution with one filter for each channel, in groups of 1, 2, 4 or 8 `neighbours`, and dense `weights`
// [neighbour, window row, window column, channel].
struct DepthwiseConvolution {
  View<const f32> input;
  const f32* weights;
  Window window;
  Result result;
  i64 neighbours = 1;
};
bool depthwise_convolution(rt::Call* call, const DepthwiseConvolution& whole);

// A convolution over three axes. `weights` are dense [filters, channels of a group, window...], and the
// result's columns are its last axis.
struct RowConvolution {
  const f32* input;
  i64 sizes[5], strides[5];  // Of [batch, channels, depth, height, width]. The last stride is 1.
  const f32* weights;
  i64 filters, groups;
  i64 window[3], padding[3], output[3], stride[3], dilation[3];
  Result result;
};
// It takes no stride, and dilation only along the last axis.
bool row_convolution(rt::Call* call, const RowConvolution& problem);
bool tap_table_convolution(rt::Call* call, const RowConvolution& problem);

// Unscaled transforms along the middle axis of dense [outer, length, inner] arrays, whose complex numbers are
// pairs. No prime factor of the length is above `largest_fourier_prime`. With reals on one side, the length
// is even, `inner` is 1 and the other side has length / 2 + 1 elements.
template <class T>
struct Fourier {
  const T* in;
  T* out;
  i64 outer, length, inner;
  int sign;  // Of the exponent.
  bool from_reals, to_reals;
};
bool fourier_transform(rt::Call* call, const Fourier<f32>& problem);
bool double_fourier_transform(rt::Call* call, const Fourier<f64>& problem);

// Scaled scores of one head. Either the queries or the keys are neighbours, and the others `stride` apart.
struct ScoreBlock {
  f32* scores;
  i64 stride;
  i64 query_begin, query_end, key_begin, key_end;
  bool is_masked;  // Otherwise the formulas hide none of them.
};

// What a mask leaves of one block of queries and keys: see kernels/attention_blocks.h.
struct Coverage {
  bool may_show, shows_all;
};

// Generated code that changes scores in place, and sets hidden ones to minus infinity. All may be null.
struct ScoreFormulas {
  const void* closure;
  void (*across_queries)(const void* closure, i64 batch, i64 head, const ScoreBlock& block);
  void (*along_keys)(const void* closure, i64 batch, i64 head, const ScoreBlock& block);
  Coverage (*coverage)(const void* closure, i64 batch, i64 head, i64 query_block, i64 key_block);
  bool covers_by_head;  // Whether `coverage` may differ between heads.
};

// The result of a query that sees no key. `mean` is that of all values, as if hidden keys had equal scores.
enum class WithoutKeys : u8 { zeros, nan, mean };

// All views are [batch, heads, positions, features] with unit feature stride. `key` and `value` may have
// fewer heads, each shared by consecutive query heads.
struct Attention {
  View<const f32> query, key, value;
  View<f32> result;
  View<const bool> allowed;  // [batch, heads, queries, keys] with any strides, or null data.
  View<const f32> bias;      // Likewise; added to the scaled scores.
  f32 scale;
  bool is_causal;  // Query i sees keys 0 to i.
  WithoutKeys without_keys = WithoutKeys::zeros;
  ScoreFormulas formulas = {};  // They come before the bias.
  DType key_type =
      DType::f32;  // Or 16-bit floats, which the views of keys and values then point to and count.
  const i64 *key_offsets = nullptr, *value_offsets = nullptr;  // If set, each batch's lie this much further.
};
bool attention(rt::Call* call, const Attention& problem);

}  // namespace INGOT_LEVEL
}  // namespace ingot::cpu
