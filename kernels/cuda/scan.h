// Running sums, products and extremes along dense rows. `splits` blocks share a row.
#pragma once

#include "kernels/cuda/team.h"

namespace ingot::cuda {

// The combination of the values of earlier threads, and in `total` that of the whole block.
template <class Reducer, class T>
INGOT_INLINE T scan_block(T value, T identity, T& total) {
  __shared__ T warp_totals[warp_size];
  T before = identity;
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const T other = exchange(value, distance);
    if (threadIdx.x & distance) before = Reducer::combine(other, before);
    value = Reducer::combine(value, other);
  }
  __syncthreads();
  if (threadIdx.x % warp_size == 0) warp_totals[threadIdx.x / warp_size] = value;
  __syncthreads();
  total = identity;
  for (u32 warp = 0; warp < blockDim.x / warp_size; ++warp) {
    if (warp == threadIdx.x / warp_size) before = Reducer::combine(total, before);
    total = Reducer::combine(total, warp_totals[warp]);
  }
  return before;
}

// As on the CPU, float32 accumulates in float64.
template <class T>
using ScanTotal = typename Choice<is_same<T, f32>, f64, Value<T>>::Type;

template <class Reducer, class T>
INGOT_INLINE void scan(const T* in, T* out, i64 length, i64 splits, void* partials, Signals* signals,
                       ScanTotal<T> identity) {
  using Total = ScanTotal<T>;
  begin_kernel();
  const i64 split = blockIdx.x % splits;
  const i64 share = (length + splits - 1) / splits;
  const i64 begin = blockIdx.x / splits * length + min(split * share, length);
  const i64 end = blockIdx.x / splits * length + min(split * share + share, length);
  Total carried = identity;
  if (splits > 1) {
    volatile Total* totals = static_cast<Total*>(partials);
    Total mine = identity;
    for (i64 i = begin + threadIdx.x; i < end; i += blockDim.x)
      mine = Reducer::combine(mine, Total(read(in + i)));
    scan_block<Reducer>(mine, identity, carried);
    if (threadIdx.x == 0) totals[blockIdx.x] = carried;
    grid_barrier(signals);
    mine = identity;
    for (i64 i = threadIdx.x; i < split; i += blockDim.x)
      mine = Reducer::combine(mine, Total(totals[blockIdx.x - split + i]));
    scan_block<Reducer>(mine, identity, carried);
  }
  for (i64 first = begin; first < end; first += blockDim.x * scan_lanes) {
    const i64 position = first + threadIdx.x * scan_lanes;
    Total running[scan_lanes];
#pragma unroll
    for (int lane = 0; lane < scan_lanes; ++lane) {
      running[lane] = position + lane < end ? Total(read(in + position + lane)) : identity;
      if (lane > 0) running[lane] = Reducer::combine(running[lane - 1], running[lane]);
    }
    Total total;
    const Total before =
        Reducer::combine(carried, scan_block<Reducer>(running[scan_lanes - 1], identity, total));
    carried = Reducer::combine(carried, total);
#pragma unroll
    for (int lane = 0; lane < scan_lanes; ++lane) {
      if (position + lane < end)
        write(out + position + lane, Value<T>(Reducer::combine(before, running[lane])));
    }
  }
}

}  // namespace ingot::cuda
