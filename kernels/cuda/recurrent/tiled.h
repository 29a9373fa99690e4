// All steps of a recurrent layer, in both directions, as one cooperative launch.
//
// A block computes a few units for a few rows of the batch, and keeps their weights in registers from step to
// step. Its warps share out the depth of the product, and their sums meet in shared memory. No barrier
// separates the steps: the outputs start as a NaN that no step writes, and a warp reads its part of the
// previous output again until none of that is left. A step so costs one trip to the L2 cache and back.
#pragma once

#include "kernels/cuda/fragments.h"
#include "kernels/cuda/recurrent/activation.h"
#include "kernels/cuda/recurrent/problem.h"
#include "kernels/cuda/team.h"

namespace ingot::cuda {

// Elements that one block hands to others while the kernel runs.
template <class T>
struct Handover {
  using Vector = Pack<T, 16 / sizeof(T)>;
  static constexpr u32 absent = ~0U;

  INGOT_INLINE static void clear(T* elements, i64 count) {
    constexpr int vector = 16 / sizeof(T);
    const i64 threads = static_cast<i64>(gridDim.x) * blockDim.x;
    for (i64 at = (blockIdx.x * blockDim.x + threadIdx.x) * vector; at < count; at += threads * vector)
      store_global(elements + at, absent, absent, absent, absent);
  }

  INGOT_INLINE static void give(T* to, f32 value) {
    if constexpr (is_half<T>) {
      *reinterpret_cast<volatile u16*>(to) = to_bits<T>(value);  // Rounding makes any NaN the positive one.
    } else {
      *reinterpret_cast<volatile u32*>(to) = value != value ? absent / 2 : __float_as_uint(value);
    }
  }

  INGOT_INLINE static void look(Vector& vector, const T* from) {
    asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(vector.words[0]), "=r"(vector.words[1]), "=r"(vector.words[2]), "=r"(vector.words[3])
                 : "l"(__cvta_generic_to_global(from))
                 : "memory");
  }

  INGOT_INLINE static bool has_arrived(const Vector& vector) {
    const auto larger = [](u32 a, u32 b) { return is_half<T> ? __vmaxu2(a, b) : max(a, b); };
    const u32 most =
        larger(larger(vector.words[0], vector.words[1]), larger(vector.words[2], vector.words[3]));
    return is_half<T> ? most < absent << 16 && most << 16 != absent << 16 : most != absent;
  }
};

// A warp's part of the gates for 8 rows. `store` gives each row's to the quad that has the unit.
template <class T>
class GateSums {
 public:
  INGOT_INLINE void add(const Pack<T, 8>& hidden, const WeightFragments<T, recurrent_gates>& weights) {
    sums_.add(hidden, weights);
  }
  INGOT_INLINE void store(float4 (*to)[recurrent_units + 1]) const {
#pragma unroll
    for (int row = 0; row < 2; ++row)
      to[2 * quad_member() + row][quad()] = {sums_.at(row, 0), sums_.at(row, 1), sums_.at(row, 2),
                                             sums_.at(row, 3)};
  }

 private:
  SumFragments<recurrent_gates> sums_ = {};
};

// Without tensor cores, vector i of the weights is of gate i, and each thread sums its own terms for all
// rows.
template <>
class GateSums<f32> {
 public:
  INGOT_INLINE void add(const Pack<f32, 4>& hidden, const WeightFragments<f32, recurrent_gates>& weights) {
#pragma unroll
    for (int row = 0; row < 8; ++row) {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const f32 value = __shfl_sync(~0U, hidden[k], 4 * row + quad_member());
#pragma unroll
        for (int gate = 0; gate < recurrent_gates; ++gate)
          sums_[row][gate] = fma(value, weights.vectors[gate][k], sums_[row][gate]);
      }
    }
  }

  // At each exchange a thread passes on the half of its rows that it does not keep.
  INGOT_INLINE void store(float4 (*to)[recurrent_units + 1]) {
#pragma unroll
    for (int distance = 2; distance > 0; distance /= 2) {
      const bool keeps_later = (quad_member() & distance) != 0;
#pragma unroll
      for (int i = 0; i < 2 * distance * recurrent_gates; ++i) {
        f32& earlier = sums_[i / recurrent_gates][i % recurrent_gates];
        const f32 later = sums_[i / recurrent_gates + 2 * distance][i % recurrent_gates];
        earlier = (keeps_later ? later : earlier) + exchange(keeps_later ? earlier : later, distance);
      }
    }
#pragma unroll
    for (int row = 0; row < 2; ++row)
      to[2 * quad_member() + row][quad()] = {sums_[row][0], sums_[row][1], sums_[row][2], sums_[row][3]};
  }

 private:
  f32 sums_[8][recurrent_gates] = {};
};

// A block takes `rows` of the batch at once, and a warp holds the weights of up to `most_held` steps.
template <class T, Cell cell, int width, int directions, int rows, int most_held>
class RecurrentLayer {
 public:
  INGOT_INLINE explicit RecurrentLayer(const Recurrent& problem) : problem_(problem) {}

  INGOT_INLINE void run() {
    begin_kernel();
    Handover<T>::clear(static_cast<T*>(problem_.outputs), problem_.time * problem_.batch * pitch);
    grid_barrier(problem_.signals);
    const u32 jobs = directions * tiles * problem_.splits;
    for (i64 step = 0; step < problem_.time; ++step) {
      for (u32 job = blockIdx.x; job < jobs; job += gridDim.x) {
        Item item{step, job / tiles % directions, job % tiles, job / tiles / directions * rows};
        for (; item.first_row < problem_.batch; item.first_row += problem_.splits * rows) advance(item);
      }
    }
  }

 private:
  static constexpr int warps = recurrent_threads / warp_size;
  static constexpr int vector = 16 / sizeof(T);
  static constexpr int tiles = (width + recurrent_units - 1) / recurrent_units;
  static constexpr int padded_width = tiles * recurrent_units;
  static constexpr int pitch = directions * padded_width;
  static constexpr int gates = gate_count(cell);
  static constexpr int steps = (padded_width + 4 * vector - 1) / (4 * vector);  // Along the depth.
  static constexpr int turns = (steps + warps - 1) / warps;
  static constexpr int held = turns < most_held ? turns : most_held;
  static_assert(rows * recurrent_units <= recurrent_threads);

  struct Item {
    i64 step;
    u32 direction, tile;
    i64 first_row;
  };

  // What the thread that finishes a unit needs beside the product.
  struct Unit {
    f32 inputs[gates] = {};
    Pack<f32, recurrent_gates> bias = {};
    f32 carried = 0;  // An LSTM's memory, or a GRU's previous output.
  };

  INGOT_INLINE i64 time_of(const Item& item, i64 step) const {
    return problem_.directions[item.direction].is_backward != 0 ? problem_.time - 1 - step : step;
  }
  INGOT_INLINE T* output(const Item& item, i64 step, i64 row) const {
    return static_cast<T*>(problem_.outputs) + (time_of(item, step) * problem_.batch + row) * pitch +
           item.direction * padded_width;
  }
  INGOT_INLINE const T* previous(const Item& item, i64 row) const {
    return item.step > 0
               ? output(item, item.step - 1, row)
               : static_cast<const T*>(problem_.directions[item.direction].hidden) + row * padded_width;
  }
  INGOT_INLINE T* memory(const Item& item, i64 row) const {
    return static_cast<T*>(problem_.memory) + (item.direction * problem_.batch + row) * width;
  }

  INGOT_INLINE void advance(const Item& item) {
    __shared__ float4 parts[warps][rows][recurrent_units + 1];
    const u32 local_row = threadIdx.x / recurrent_units, local_unit = threadIdx.x % recurrent_units;
    const i64 row = item.first_row + local_row;
    const u32 unit = item.tile * recurrent_units + local_unit;
    const bool finishes = local_row < rows && row < problem_.batch;
    const Unit own = finishes && unit < width ? load_unit(item, row, unit) : Unit{};

    GateSums<T> sums[rows / 8];
#pragma unroll 1
    for (int turn = 0; turn < turns; turn += held) multiply(item, turn, sums);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < rows / 8; ++i) sums[i].store(parts[threadIdx.x / warp_size] + 8 * i);
    __syncthreads();
    if (!finishes) return;

    f32 hidden[] = {own.bias[0], own.bias[1], own.bias[2], own.bias[3]};
#pragma unroll
    for (int warp = 0; warp < warps && warp < steps; ++warp) {
      const float4 part = parts[warp][local_row][local_unit];
      hidden[0] += part.x, hidden[1] += part.y, hidden[2] += part.z, hidden[3] += part.w;
    }
    f32 carried = own.carried;
    const f32 result = activate<cell>(own.inputs, hidden, carried);
    Handover<T>::give(output(item, item.step, row) + unit, unit < width ? result : 0);
    if (cell == Cell::lstm && unit < width) write(memory(item, row) + unit, carried);
  }

  INGOT_INLINE Unit load_unit(const Item& item, i64 row, u32 unit) const {
    const RecurrentDirection& direction = problem_.directions[item.direction];
    const T* inputs = static_cast<const T*>(direction.inputs) +
                      (time_of(item, item.step) * problem_.batch + row) * gates * width;
    Unit own;
#pragma unroll
    for (int gate = 0; gate < gates; ++gate) own.inputs[gate] = read(inputs + gate * width + unit);
    own.bias = load<recurrent_gates, aligned>(direction.bias + unit * recurrent_gates, Whole{true});
    if constexpr (cell == Cell::gru) own.carried = read(previous(item, row) + unit);
    if constexpr (cell == Cell::lstm)
      own.carried = read(
          (item.step > 0 ? memory(item, row) : static_cast<const T*>(direction.memory) + row * width) + unit);
    return own;
  }

  INGOT_INLINE static u32 step_of(int turn) { return turn * warps + threadIdx.x / warp_size; }

  INGOT_INLINE void multiply(const Item& item, int first_turn, GateSums<T> (&sums)[rows / 8]) {
    const u32 wanted = (item.direction * tiles + item.tile) * turns + first_turn;
    if (wanted != holding_) {
      holding_ = wanted;
#pragma unroll
      for (int turn = 0; turn < held; ++turn) {
        const u32 step = step_of(first_turn + turn);
        weights_[turn].load_step(static_cast<const T*>(problem_.directions[item.direction].weights),
                                 item.tile * steps + step, step < steps);
      }
    }
    Pack<T, vector> hidden[rows / 8][held] = {};
    while (!gather(item, first_turn, hidden) && item.step > 0) {
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < rows / 8; ++i) {
#pragma unroll
      for (int turn = 0; turn < held; ++turn) sums[i].add(hidden[i][turn], weights_[turn]);
    }
  }

  // Whether all of it has arrived.
  INGOT_INLINE bool gather(const Item& item, int first_turn,
                           Pack<T, vector> (&hidden)[rows / 8][held]) const {
#pragma unroll
    for (int i = 0; i < rows / 8; ++i) {
      const i64 row = item.first_row + 8 * i + quad();
#pragma unroll
      for (int turn = 0; turn < held; ++turn) {
        const u32 k = (4 * step_of(first_turn + turn) + quad_member()) * vector;
        if (row < problem_.batch && k < padded_width)
          Handover<T>::look(hidden[i][turn], previous(item, row) + k);
      }
    }
    bool is_whole = true;
#pragma unroll
    for (int i = 0; i < rows / 8 * held; ++i)
      is_whole &= Handover<T>::has_arrived(hidden[i / held][i % held]);
    return is_whole;
  }

  const Recurrent& problem_;
  WeightFragments<T, recurrent_gates> weights_[held];
  u32 holding_ = ~0U;  // Which weights those are.
};

}  // namespace ingot::cuda
