// Running folds down the columns of dense matrices, with neighbouring threads on neighbouring columns. Where
// columns are too few to fill the GPU, several threads of a block share each one, a run of rows for each.
#pragma once

#include "kernels/cuda/scan/rows.h"

namespace ingot::cuda {

// The fold of the runs above this thread's. `carried` goes from the fold of earlier steps to include this
// one.
template <class Reducer, class Total>
INGOT_INLINE Total prefix_of_run(Total total, Total& carried, u32 across) {
  __shared__ Total totals[ColumnScan::threads];
  __syncthreads();
  totals[threadIdx.x] = total;
  __syncthreads();
  Total prefix = carried;
  for (u32 thread = threadIdx.x & (across - 1); thread < ColumnScan::threads; thread += across) {
    if (thread == threadIdx.x) prefix = carried;
    carried = Reducer::combine(carried, totals[thread]);
  }
  return prefix;
}

template <class Reducer, class In, class Out>
INGOT_INLINE void scan_columns(const ColumnScan& scan, ScanTotal<Reducer, Out> identity) {
  using Total = ScanTotal<Reducer, Out>;
  constexpr int run = ColumnScan::run;
  const u32 across = ColumnScan::threads / scan.sharers;
  const i64 column = i64{blockIdx.x} * across + (threadIdx.x & (across - 1));
  const i64 top = column / scan.width * scan.width * scan.length + column % scan.width;
  const i64 length = column < scan.columns ? scan.length : 0;
  const u32 own_row = threadIdx.x / across * run;
  begin_kernel();
  Total carried = identity;
  for (i64 step = 0; step < scan.length; step += scan.sharers * run) {
    const i64 first = top + (step + own_row) * scan.width;
    const int rows = min<i64>(max<i64>(length - step - own_row, 0), run);
    const In* in = pinned_global(static_cast<const In*>(scan.in) + first);
    Value<In> elements[run];
#pragma unroll
    for (int i = 0; i < run; ++i, in += scan.width) elements[i] = read(in, i < rows);

    Total running = carried;
    if (scan.sharers > 1) {
      Total total = identity;
#pragma unroll
      for (const Value<In> element : elements) total = Reducer::combine(total, static_cast<Total>(element));
      running = prefix_of_run<Reducer>(total, carried, across);
    }
    Out* out = pinned_global(static_cast<Out*>(scan.out) + first);
#pragma unroll
    for (int i = 0; i < run; ++i, out += scan.width) {
      running = Reducer::combine(running, static_cast<Total>(elements[i]));
      if (i < rows) write(out, static_cast<Value<Out>>(running));
    }
    if (scan.sharers == 1) carried = running;
  }
}

}  // namespace ingot::cuda
