// The two products of attention on one tile: scores = queries x keys, and sums += weights x values.
#pragma once

#include "kernels/cuda/attention/softmax.h"
#include "kernels/cuda/warp_group.h"
#include "kernels/cuda/wgmma.h"

namespace ingot::cuda::attention {

// A matrix in shared memory. The 16-byte vectors of each slab's rows are swizzled, so that eight rows spread
// over all banks. The TMA writes this layout, and warp groups read it.
template <class T, int rows, int width>
struct Slabs {
  static constexpr int vector = 16 / sizeof(T);
  static constexpr int slab_width = slab_row_bytes / sizeof(T);
  static constexpr int slab_bytes = rows * slab_row_bytes;
  static constexpr int count = ceil_div(width, slab_width);
  T slabs[count][rows][slab_width];

  INGOT_INLINE T* at(u32 row, u32 column) {
    return &slabs[column / slab_width][row][(column ^ row * vector) % slab_width];
  }
};

// For a warp group, which must wait for the results.

template <class T, int keys, int features>
INGOT_INLINE void start_group_scores(f32 (&scores)[keys / 8][4], Slabs<T, warp_group_rows, features>& query,
                                     Slabs<T, keys, features>& key) {
  const auto left = wgmma::Descriptor::of(&query);
  const auto right = wgmma::Descriptor::of(&key);
  wgmma::fence();
  wgmma::multiply<T, false>(scores, left, right);
#pragma unroll
  for (int k = 16; k < features; k += 16) {
    wgmma::multiply<T, true>(scores, left + (k / 64 * query.slab_bytes + k % 64 * 2),
                             right + (k / 64 * key.slab_bytes + k % 64 * 2));
  }
  wgmma::commit();
}

template <class T, int keys, int width>
INGOT_INLINE void start_group_sums(f32 (&sums)[width / 8][4], u32 (&weights)[keys / 16][4],
                                   Slabs<T, keys, width>& value) {
  const auto right = wgmma::Descriptor::of(&value, value.slab_bytes);
  wgmma::pin(weights);
  wgmma::pin(sums);
  wgmma::fence();
#pragma unroll
  for (int step = 0; step < keys / 16; ++step)
    wgmma::multiply_held<T>(sums, weights[step], right + 16 * step * slab_row_bytes);
  wgmma::commit();
}

// For one warp.

// Float32 operands of the tensor cores, each as the sum of two TF32 numbers. Three products of those lose
// about 2^-21 of each term. Eager's own kernel for float32 attention works this way too.
template <int count>
struct SplitFloats {
  u32 high[count], low[count];

  INGOT_INLINE explicit SplitFloats(const u32* bits) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
#if __CUDA_ARCH__ >= 900
      asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(high[i]) : "f"(__uint_as_float(bits[i])));
#else
      asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(high[i]) : "f"(__uint_as_float(bits[i])));
#endif
      low[i] = __float_as_uint(__uint_as_float(bits[i]) - __uint_as_float(high[i]));
    }
  }
};

// Tensor cores round their sums towards zero, which would add up over many keys. So they sum only a short
// run, and its small terms apart.
struct ShortSum {
  f32 large[4] = {}, small[4] = {};

  INGOT_INLINE void add(const SplitFloats<4>& left, const SplitFloats<2>& right) {
    multiply_add<f32>(small, left.low, right.high);
    multiply_add<f32>(large, left.high, right.high);
    multiply_add<f32>(small, left.high, right.low);
  }
  // An infinite operand makes the small terms NaN. They do not matter then.
  INGOT_INLINE f32 operator[](int i) const { return large[i] + fmaxf(small[i], -0x1p127f); }
};

template <class T, int rows, int keys, int features>
INGOT_INLINE void find_warp_scores(f32 (&scores)[keys / 8][4], Slabs<T, rows, features>& query,
                                   Slabs<T, keys, features>& key) {
  constexpr int vector = 16 / sizeof(T);
  const u32 lane = threadIdx.x % warp_size;
  ShortSum split_scores[keys / 8];
#pragma unroll
  for (int k = 0; k < features; k += 2 * vector) {
    u32 left[4];
    load_matrices(left, query.at(threadIdx.x / warp_size * 16 + lane % 16, k + lane / 16 * vector));
#pragma unroll
    for (int pair = 0; pair < keys / 16; ++pair) {
      u32 right[4];
      load_matrices(right,
                    key.at(lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * vector) + 16 * pair * key.slab_width);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        if constexpr (is_half<T>) {
          multiply_add<T>(scores[2 * pair + i], left, right + 2 * i);
        } else {
          split_scores[2 * pair + i].add(SplitFloats<4>(left), SplitFloats<2>(right + 2 * i));
        }
      }
    }
  }
  if constexpr (!is_half<T>) {
#pragma unroll
    for (int i = 0; i < keys / 2; ++i) scores[i / 4][i % 4] = split_scores[i / 4][i % 4];
  }
}

template <class T, int keys, int width>
INGOT_INLINE void add_warp_sums(f32 (&sums)[width / 8][4], const f32 (&weights)[keys / 8][4],
                                Slabs<T, keys, width>& value) {
  const u32 lane = threadIdx.x % warp_size;
  if constexpr (is_half<T>) {
    u32 left[keys / 16][4];
    pack_weights<T>(left, weights);
#pragma unroll
    for (int step = 0; step < keys / 16; ++step) {
#pragma unroll
      for (int pair = 0; pair < width / 16; ++pair) {
        u32 right[4];
        load_matrices<true>(right,
                            value.at(lane % 16, 16 * pair + lane / 16 * 8) + 16 * step * value.slab_width);
        multiply_add<T>(sums[2 * pair], left[step], right);
        multiply_add<T>(sums[2 * pair + 1], left[step], right + 2);
      }
    }
  } else {
#pragma unroll
    for (int group = 0; group < width / 8; ++group) {
      ShortSum sum;
#pragma unroll
      for (int step = 0; step < keys / 8; ++step) {
        // The order of a product's terms is free, so a lane takes the two keys whose weights it has.
        const f32(&own)[4] = weights[step];
        const u32 left[] = {bit_cast<u32>(own[0]), bit_cast<u32>(own[2]), bit_cast<u32>(own[1]),
                            bit_cast<u32>(own[3])};
        u32 right[2];
#pragma unroll
        for (int i = 0; i < 2; ++i)
          right[i] =
              bit_cast<u32>(value.at(lane % 4 * 2 + i, 8 * group + lane / 4)[8 * step * value.slab_width]);
        sum.add(SplitFloats<4>(left), SplitFloats<2>(right));
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[group][i] += sum[i];
    }
  }
}

}  // namespace ingot::cuda::attention
