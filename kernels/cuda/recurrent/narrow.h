// All steps of a narrow recurrent layer, with a block for each row of the batch in each direction. A thread
// keeps the weights of one gate of one unit in registers, and the hidden state never leaves shared memory.
#pragma once

#include "kernels/cuda/recurrent/activation.h"
#include "kernels/cuda/recurrent/problem.h"
#include "kernels/cuda/warp.h"

namespace ingot::cuda {

template <class T>
INGOT_INLINE f32 as_stored(f32 value) {
  if constexpr (is_half<T>) return round_to<T>(value);
  return value;
}

template <class T, Cell cell, int width, int directions>
INGOT_INLINE void recur_narrowly(const Recurrent& problem) {
  constexpr int padded_width = (width + recurrent_units - 1) / recurrent_units * recurrent_units;
  constexpr int gates = gate_count(cell), ahead = 4;
  __shared__ __align__(16) f32 hidden[2][padded_width];
  const u32 unit = threadIdx.x / recurrent_gates, gate = threadIdx.x % recurrent_gates;
  const u32 which = blockIdx.x % directions;
  const i64 row = blockIdx.x / directions;
  const RecurrentDirection& direction = problem.directions[which];
  const auto place_of = [&](i64 step) {
    return (direction.is_backward != 0 ? problem.time - 1 - step : step) * problem.batch + row;
  };
  const auto input_at = [&](i64 step) {
    return read(static_cast<const T*>(direction.inputs) + (place_of(step) * gates + gate) * width + unit,
                step < problem.time && gate < gates && unit < width);
  };
  begin_kernel();

  f32 weights[width], upcoming[ahead];
#pragma unroll
  for (int k = 0; k < width; ++k)
    weights[k] = read(static_cast<const T*>(direction.weights) + k * blockDim.x + threadIdx.x);
#pragma unroll
  for (int step = 0; step < ahead; ++step) upcoming[step] = input_at(step);
  const f32 bias = direction.bias[threadIdx.x];
  f32 carried = read(static_cast<const T*>(direction.hidden) + row * padded_width + unit);
  if (gate == 0) hidden[0][unit] = carried;
  if constexpr (cell == Cell::lstm)
    carried = read(static_cast<const T*>(direction.memory) + row * width + unit, unit < width);

  for (i64 first = 0; first < problem.time; first += ahead) {
#pragma unroll
    for (int turn = 0; turn < ahead; ++turn) {
      if (first + turn == problem.time) break;
      __syncthreads();
      f32 parts[4] = {bias}, inputs[gates], sums[gates];
#pragma unroll
      for (int k = 0; k < width; ++k) parts[k % 4] = fma(weights[k], hidden[turn % 2][k], parts[k % 4]);
      const f32 sum = (parts[0] + parts[1]) + (parts[2] + parts[3]);
#pragma unroll
      for (int i = 0; i < gates; ++i) {
        const int lane = lane_index() - gate + i;
        inputs[i] = from_lane(upcoming[turn], lane), sums[i] = from_lane(sum, lane);
      }
      upcoming[turn] = input_at(first + turn + ahead);
      const f32 result = as_stored<T>(activate<cell>(inputs, sums, carried));
      carried = cell == Cell::lstm ? as_stored<T>(carried) : result;
      if (gate != 0) continue;
      hidden[1 - turn % 2][unit] = result;
      write(static_cast<T*>(problem.outputs) + (place_of(first + turn) * directions + which) * padded_width +
                unit,
            result);
    }
  }
  if (cell == Cell::lstm && gate == 0 && unit < width)
    write(static_cast<T*>(problem.memory) + (which * problem.batch + row) * width + unit, carried);
}

}  // namespace ingot::cuda
