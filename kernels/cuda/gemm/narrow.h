// A GEMM of few rows with quantised weights, whose time is that of reading them.
//
// The weights lie in the order of the tensor cores' left operand, so each lane loads its own straight into
// registers, several steps ahead and from before the previous kernel ends, and dequantises them there. Each
// warp takes every eighth tile of 64 steps, and the warps meet only at the end.
#pragma once

#include "kernels/cuda/gemm/dequantise.h"
#include "kernels/cuda/gemm/streamed_tile.h"

namespace ingot::cuda {

// See WeightFormat. The depth is a multiple of 64, and each part's columns of 16 if there are two.
template <class T>
struct NarrowWeights {
  const u32* codes;
  const T* factors = nullptr;
  const T* table = nullptr;
};

template <class T, StreamTiling tiling, GemmForm form, WeightFormat format>
class NarrowGemm : public StreamedTile<T, tiling, form> {
  using Tile = StreamedTile<T, tiling, form>;
  using Tile::stages, Tile::row_fragments, Tile::part_columns, Tile::operands_, Tile::rows_;

 public:
  INGOT_INLINE NarrowGemm(const GemmOperands<T>& operands, const NarrowWeights<T>& weights,
                          const DepthSplit& split)
      : Tile(operands, split),
        k_(Tile::first_k() + Tile::warp_slice() * WeightFormat::tile_depth + lane() % 4 * 16),
        turns_(min(Tile::steps_, (operands.depth + tiling.depth - 1 - k_ / 64 * 64) / tiling.depth)) {
    const u32 groups = format.group == 0 ? 1 : (operands.depth + format.group - 1) / max(format.group, 1);
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      const u32 within = min(Tile::first_column() + tile * 16 % part_columns, Tile::width() - 1);
      const u64 place = (tile * 16 / part_columns * Tile::width() + within) / 16;
      codes_[tile] = weights.codes + (place * (operands.depth / 64) + k_ / 64) * tile_words + lane() * 4;
      factors_[tile] = reinterpret_cast<const u32*>(weights.factors) +
                       (place * groups * 8 + lane() / 4) * format.factors();
    }
    if constexpr (format.codes == WeightFormat::table4) table_ = weights.table[lane() % 16].bits;
#pragma unroll
    for (int turn = 0; turn < stages; ++turn) load_weights(ring_[turn], turn);
  }

  // Whether this block has the whole sums, and so runs the epilogue.
  INGOT_INLINE bool multiply(typename Tile::Sums& sums) {
    if constexpr (form.has_prologue) {
      Tile::pad_left_row();
      __syncthreads();
    }
#pragma unroll
    for (int turn = 0; turn < stages && !form.has_prologue; ++turn) load_left(ring_[turn], turn);
    typename Tile::Fragments fragments = {};
#pragma unroll 1
    for (u32 first = 0; first < turns_; first += stages) {
#pragma unroll
      for (int stage = 0; stage < stages; ++stage) {
        const u32 turn = first + stage;
        if (turn >= turns_) break;
        if (form.has_prologue) load_left(ring_[stage], turn);
        accumulate(ring_[stage], fragments);
        load_weights(ring_[stage], turn + stages);
        if (!form.has_prologue) load_left(ring_[stage], turn + stages);
      }
    }
    return Tile::finish(fragments, sums);
  }

 private:
  static constexpr int tiles = tiling.columns / WeightFormat::tile_columns;
  static constexpr int words = format.bits(), tile_words = words * warp_size;  // Of a lane, and of all.
  static constexpr int word_pairs = 16 / format.bits();
  static_assert(tiling.slices * warp_size == StreamTiling::threads &&
                tiling.depth == tiling.slices * WeightFormat::tile_depth);

  struct Stage {
    u32 codes[tiles][words];
    u32 factors[tiles][2];
    u32 left[row_fragments][8];
  };

  INGOT_INLINE static u32 lane() { return threadIdx.x % warp_size; }

  INGOT_INLINE void load_weights(Stage& stage, u32 turn) const {
    if (turn >= turns_) return;
    const u32 group = format.group == 0 ? 0 : (k_ + turn * tiling.depth) / max(format.group, 1);
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
#pragma unroll
      for (int word = 0; word < words; word += 4)
        load_once<4>(stage.codes[tile] + word,
                     codes_[tile] + turn * tiling.slices * tile_words + word * warp_size);
      load_once<format.factors()>(stage.factors[tile], factors_[tile] + group * 8 * format.factors());
    }
  }

  // Rows past the last repeat it, which costs no traffic.
  INGOT_INLINE void load_left(Stage& stage, u32 turn) const {
    if (turn >= turns_) return;
#pragma unroll
    for (int i = 0; i < row_fragments; ++i) {
      const u32 row = min(rows_.first + 8 * i + lane() / 4, rows_.end - 1);
      const T* from = (form.has_prologue ? Tile::left_row() : operands_.left + row * operands_.left_stride) +
                      k_ + turn * tiling.depth;
      load_vector<16>(stage.left[i], from);
      load_vector<16>(stage.left[i] + 4, from + 8);
    }
  }

  INGOT_INLINE void accumulate(const Stage& stage, typename Tile::Fragments& fragments) const {
#pragma unroll
    for (int tile = 0; tile < tiles; ++tile) {
      const Dequantiser<T, format> columns[2] = {{stage.factors[tile], 0, table_},
                                                 {stage.factors[tile], 1, table_}};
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
          multiply_add<T>(fragments[tile][i], weights, stage.left[i] + first);
      }
    }
  }

  const u32 k_;      // This lane's first step.
  const u32 turns_;  // Of this warp.
  const u32* codes_[tiles];
  const u32* factors_[tiles];
  u32 table_ = 0;
  Stage ring_[stages];
};

}  // namespace ingot::cuda
