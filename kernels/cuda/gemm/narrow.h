// A GEMM of few rows with quantised weights, whose time is that of reading them.
//
// The weights lie in the order of the tensor cores' left operand, so each lane loads its own straight into
// registers, several steps ahead and from before the previous kernel ends, and dequantises them there. The
// warps meet only at the end.
#pragma once

#include "kernels/cuda/gemm/dequantise.h"
#include "kernels/cuda/gemm/streamed_tile.h"

namespace ingot::cuda {

template <class T, StreamTiling tiling, GemmForm form, WeightFormat format>
class NarrowGemm : public StreamedTile<T, tiling, form> {
  using Tile = StreamedTile<T, tiling, form>;
  using Tile::stages, Tile::row_fragments, Tile::operands_, Tile::rows_;

 public:
  INGOT_INLINE NarrowGemm(const GemmOperands<T>& operands, const NarrowWeights<T>& weights,
                          const DepthSplit& split)
      : Tile(operands, split),
        k_(Tile::first_k() + Tile::warp_slice() * WeightFormat::tile_depth + lane() % 4 * 16),
        turns_(__shfl_sync(
            ~0U, min(Tile::steps_, (operands.depth + tiling.depth - 1 - k_ / 64 * 64) / tiling.depth), 0)) {
    const u32 groups = format.group == 0 ? 1 : (operands.depth + group - 1) / group;
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      const u64 place = Tile::weight_tile(tile);
      codes_[tile] =
          pinned_global(weights.codes + (place * (operands.depth / 64) + k_ / 64) * tile_words + lane() * 4);
      const u64 pair = (place * groups + (has_even_groups ? k_ / group : 0)) * 8 + lane() / 4;
      factors_[tile] = pinned_global(reinterpret_cast<const u32*>(weights.factors) + pair * format.factors());
    }
    if constexpr (format.codes == WeightFormat::table4) table_ = weights.table[lane() % 16].bits;
#pragma unroll
    for (int turn = 0; turn < stages; ++turn) load_weights(ring_[turn], 0, turn);
  }

  // Whether this block has the whole sums, and so runs the epilogue.
  INGOT_INLINE bool multiply(typename Tile::Sums& sums) {
    if constexpr (form.has_prologue) {
      Tile::pad_left_row();
      __syncthreads();
    }
    find_left_rows();
#pragma unroll
    for (int turn = 0; turn < stages && !form.has_prologue; ++turn) load_left(ring_[turn], 0, turn);
    typename Tile::Fragments fragments = {};
#pragma unroll 1
    for (u32 first = 0; first < turns_; first += stages, advance()) {
#pragma unroll
      for (int stage = 0; stage < stages; ++stage) {
        if (first + stage >= turns_) break;
        if (form.has_prologue) load_left(ring_[stage], first, stage);
        accumulate(ring_[stage], fragments);
        load_weights(ring_[stage], first, stage + stages);
        if (!form.has_prologue) load_left(ring_[stage], first, stage + stages);
      }
    }
    return Tile::finish(fragments, sums);
  }

 private:
  static constexpr int tiles = Tile::warp_columns / WeightFormat::tile_columns;
  static constexpr int words = format.bits(), tile_words = words * warp_size;  // Of a lane, and of all.
  static constexpr int word_pairs = 16 / format.bits();
  static_assert(tiling.depth == tiling.slices * WeightFormat::tile_depth);

  static constexpr int group = format.group == 0 ? 1 << 30 : format.group;
  static constexpr bool has_even_groups = tiling.depth % group == 0;  // The same number in each turn.
  static constexpr int turn_words = tiling.slices * tile_words;
  static constexpr int turn_factors = has_even_groups ? tiling.depth / group * 8 * format.factors() : 0;
  // Instructions bound this kernel as much as memory does, and a tile has fewer sums than weights.
  static constexpr bool scales_sums = format.has_scales && format.second != WeightFormat::offsets &&
                                      group % WeightFormat::tile_depth == 0 && row_fragments <= 2;

  struct Stage {
    u32 codes[tiles][words];
    u32 factors[tiles][2];
    u32 left[row_fragments][8];
  };

  INGOT_INLINE static u32 lane() { return threadIdx.x % warp_size; }

  // The pointers are those of turn `first`, so that each load has a constant offset.
  INGOT_INLINE void advance() {
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile)
      codes_[tile] += stages * turn_words, factors_[tile] += stages * turn_factors;
#pragma unroll
    for (int i = 0; i < row_fragments; ++i) left_[i] += stages * tiling.depth;
  }

  INGOT_INLINE void load_weights(Stage& stage, u32 first, int ahead) const {
    if (first + ahead >= turns_) return;
    const u32 uneven =
        has_even_groups || format.group == 0 ? 0 : (k_ + (first + ahead) * tiling.depth) / group;
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
#pragma unroll
      for (int word = 0; word < words; word += 4)
        load_once<4>(stage.codes[tile] + word, codes_[tile] + ahead * turn_words + word * warp_size,
                     Tile::weights_policy());
      load_once<format.factors()>(stage.factors[tile],
                                  factors_[tile] + ahead * turn_factors + uneven * 8 * format.factors(),
                                  Tile::weights_policy());
    }
  }

  // Rows past the last repeat it, which costs no traffic.
  INGOT_INLINE void find_left_rows() {
#pragma unroll
    for (int i = 0; i < row_fragments; ++i) {
      const u32 row = min(rows_.first + 8 * i + lane() / 4, rows_.end - 1);
      left_[i] = form.has_prologue ? Tile::left_row() + k_
                                   : pinned_global(operands_.left + row * operands_.left_stride + k_);
    }
  }

  INGOT_INLINE void load_left(Stage& stage, u32 first, int ahead) const {
    if (first + ahead >= turns_) return;
#pragma unroll
    for (int i = 0; i < 2 * row_fragments; ++i)
      load_vector<16>(stage.left[i / 2] + i % 2 * 4, left_[i / 2] + ahead * tiling.depth + i % 2 * 8);
  }

  INGOT_INLINE void accumulate(const Stage& stage, typename Tile::Fragments& fragments) const {
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      const u32* factors = stage.factors[tile];
      const Dequantiser<T, format, !scales_sums> columns[2] = {{factors, 0, table_}, {factors, 1, table_}};
      f32 unscaled[row_fragments][4] = {};
#pragma unroll
      for (int first = 0; first < 8; first += 2) {
        u32 weights[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int pair = first + i / 2;
          weights[i] =
              columns[i % 2](stage.codes[tile][i % 2 * words / 2 + pair / word_pairs], pair % word_pairs);
        }
#pragma unroll
        for (int i = 0; i < row_fragments; ++i)
          multiply_add<T>(scales_sums ? unscaled[i] : fragments[tile][i], weights, stage.left[i] + first);
      }
#pragma unroll
      for (int i = 0; i < 4 * row_fragments && scales_sums; ++i) {
        f32& sum = fragments[tile][i / 4][i % 4];
        sum = __fmaf_rn(unscaled[i / 4][i % 4], unpack_half<T>(factors[0], i % 4 / 2), sum);
      }
    }
  }

  const u32 k_;      // This lane's first step.
  const u32 turns_;  // Of this warp.
  const u32* codes_[tiles];
  const u32* factors_[tiles];
  const T* left_[row_fragments];
  u32 table_ = 0;
  Stage ring_[stages];
};

}  // namespace ingot::cuda
