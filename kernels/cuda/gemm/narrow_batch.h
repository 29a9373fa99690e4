// A GEMM of up to a few hundred rows with quantised weights, for sm_90.
//
// As in narrow.h, the weights are the tensor cores' left operand, and are dequantised in registers. But the
// rows come by TMA into shared memory, where the warp groups' instructions read them, so that more rows cost
// no more instructions. Each warp copies the weights of its 16 columns into a ring of its own.
#pragma once

#include "kernels/cuda/gemm/streamed_tile.h"
#include "kernels/cuda/tma.h"
#include "kernels/cuda/warp_group.h"
#include "kernels/cuda/wgmma.h"

namespace ingot::cuda {

template <class T, StreamTiling tiling, GemmForm form, WeightFormat format>
class NarrowBatchGemm : public StreamedTile<T, tiling, form> {
  using Tile = StreamedTile<T, tiling, form>;
  using Tile::stages, Tile::operands_, Tile::rows_, Tile::steps_;

 public:
  INGOT_INLINE NarrowBatchGemm(const GemmOperands<T>& operands, const NarrowWeights<T>& weights,
                               const MappedSplit& split)
      : Tile(operands, split.split), map_(split.left), policy_(Tile::weights_policy()), k_(Tile::first_k()) {
    const u64 place = Tile::weight_tile(0);
    const u32 groups = format.group == 0 ? 1 : (operands.depth + group - 1) / group;
    codes_ = weights.codes + (place * (operands.depth / 64) + k_ / 64) * tile_words + lane() * 4;
    factors_ = reinterpret_cast<const u32*>(weights.factors) + place * groups * factor_words;
    if constexpr (format.codes == WeightFormat::table4) table_ = weights.table[lane() % 16].bits;
#pragma unroll
    for (int step = 0; step < stages; ++step) start_weights(step, step);
    if (threadIdx.x == 0) {
      pipeline().initialise(warps);
      prefetch_map(map_);
    }
    __syncthreads();
  }

  // Whether this block has the whole sums, and so runs the epilogue.
  INGOT_INLINE bool multiply(typename Tile::Sums& sums) {
#pragma unroll
    for (int step = 0; step < stages; ++step) start_left(step);
    typename Tile::Fragments fragments = {};
    wgmma::pin(fragments[0]);
#pragma unroll 1
    for (u32 step = 0, stage = 0; step < steps_; ++step, stage = stage + 1 == stages ? 0 : stage + 1) {
      await_copies<stages - 1>();
      __syncwarp();
      pipeline().await(step);
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
        start_products(stage, slab, fragments[0]);
        if (slab + 1 == slabs) start_weights(step + stages, stage);
        if (slab + 1 == slabs && step > 0) start_left(step - 1 + stages);
        wgmma::wait<1>();  // These run while the next slab is dequantised.
        if (slab == 0 && step > 0) pipeline().release(step - 1);
      }
    }
    wgmma::wait<0>();
    wgmma::pin(fragments[0]);
    return Tile::finish(fragments, sums);
  }

 private:
  static constexpr int warps = Tile::threads / warp_size, slabs = tiling.depth / 64;
  static constexpr int vectors = format.bits() / 4, tile_words = format.bits() * warp_size;
  static constexpr int group = format.group == 0 ? 1 << 30 : format.group;
  static constexpr int factor_words = 8 * format.factors(), tile_groups = format.tile_groups();
  static_assert(Tile::warp_columns == WeightFormat::tile_columns && slabs > 1);

  // One tile of WeightFormat.
  struct Weights {
    u32 codes[vectors][warp_size][4];
    u32 factors[tile_groups][factor_words == 0 ? 8 : factor_words];
  };
  struct Shared {
    OperandTile<T, tiling.rows, tiling.depth> left[stages];
    Weights weights[stages][slabs][warps];
  };
  static_assert(sizeof(Weights) == format.tile_bytes() &&
                sizeof(Shared) + sizeof(Pipeline<stages>) <= tiling.shared_bytes());

  INGOT_INLINE static u32 lane() { return threadIdx.x % warp_size; }
  // Spreads a quarter's vectors over all banks. Moving them to other lines would split a copy into 16-byte
  // loads.
  INGOT_INLINE static u32 slot_of(u32 owner) { return owner ^ owner / 8; }
  INGOT_INLINE static Weights& own_weights(u32 stage, int slab) {
    return shared_memory<Shared>()->weights[stage][slab][threadIdx.x / warp_size];
  }
  // At the end, since the sums replace the rest.
  INGOT_INLINE static Pipeline<stages>& pipeline() {
    return reinterpret_cast<Pipeline<stages>*>(shared_memory<char>() + tiling.shared_bytes())[-1];
  }

  // For each step in turn. Past the depth, codes and factors are zeros.
  INGOT_INLINE void start_weights(u32 step, u32 stage) {
    __syncwarp();
    if (step < steps_) {
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab) {
#pragma unroll
        for (int vector = 0; vector < vectors; ++vector) {
          start_copy(own_weights(stage, slab).codes[vector][slot_of(lane())],
                     codes_ + slab * tile_words + vector * 4 * warp_size, k_ + 64 * slab < operands_.depth,
                     policy_);
        }
      }
      if constexpr (factor_words > 0) {
        constexpr int pieces = factor_words / 4;
        const u32 slab = lane() / pieces / tile_groups, quarter = lane() / pieces % tile_groups,
                  word = lane() % pieces * 4;
        const u32 k = k_ + 64 * slab + 16 * quarter;
        if (slab < slabs)
          start_copy(own_weights(stage, slab).factors[quarter] + word,
                     factors_ + (k / group * factor_words + word), k < operands_.depth);
      }
      codes_ += slabs * tile_words;
      k_ += tiling.depth;
    }
    end_copy_group();
  }

  INGOT_INLINE void start_left(u32 step) const {
    if (threadIdx.x == 0 && step < steps_) {
      auto& left = shared_memory<Shared>()->left[step % stages];
      MemoryBarrier& full = pipeline().acquire(step);
      full.arrive_expecting(sizeof left);
#pragma unroll
      for (int slab = 0; slab < slabs; ++slab)
        start_box_copy(left.slabs[slab], map_, Tile::first_k() + step * tiling.depth + 64 * slab, rows_.first,
                       0, 0, full);
    }
    __syncwarp();
  }

  // Here the depth must be in order. So in each quarter, lane t takes pairs t and 4 + t of those that the
  // format gives to that quarter's lane.
  INGOT_INLINE void start_products(u32 stage, int slab, f32 (&sums)[Tile::row_fragments][4]) const {
    const Weights& own = own_weights(stage, slab);
    const u32 column = lane() / 4, pair = lane() % 4;
    u32 weights[4][4];
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter) {
      u32 words[4];
      if constexpr (vectors == 1) {
        load_vector<16>(words, own.codes[0][slot_of(4 * column + quarter)]);
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          words[i] = own.codes[i / 2][slot_of(4 * column + quarter)][i % 2 * 2 + pair / 2];
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Dequantiser<T, format, true> dequantised(
            own.factors[quarter % tile_groups] + column * format.factors(), i % 2, table_);
        weights[quarter][i] = dequantised(words[i % 2 * 2 + i / 2], pair % (4 / vectors));
      }
    }
    wgmma::pin(weights);
    wgmma::fence();
    const auto left = wgmma::Descriptor::of(shared_memory<Shared>()->left[stage].slabs[slab]);
#pragma unroll
    for (int quarter = 0; quarter < 4; ++quarter)
      wgmma::multiply_held<T, false>(sums, weights[quarter], left + 32 * quarter);
    wgmma::commit();
  }

  const TensorMap& map_;
  const u64 policy_;
  u32 k_;  // Of the next weights to copy.
  const u32 *codes_, *factors_;
  u32 table_ = 0;
};

}  // namespace ingot::cuda
