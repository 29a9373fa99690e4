// What the host tells the recurrent kernel.
#pragma once

#include "kernels/cells.h"
#include "kernels/cuda/shared.h"

namespace ingot::cuda {

// A tile's columns are 4 gates of each of 8 units. A cell with fewer gates has weights of zero for the rest.
constexpr int recurrent_units = 8;
constexpr int recurrent_gates = 4;
constexpr int recurrent_threads = 256;
constexpr int widest_narrow_recurrence = recurrent_threads / recurrent_gates;

// Tensors are dense, and the hidden state's rows are padded with zeros to whole tiles.
struct RecurrentDirection {
  const void* inputs;  // [time, batch, gates * width]
  const void*
      weights;         // Fragments, for each tile and each step. In a narrow layer, [width, padded width, 4].
  const f32* bias;     // [padded width, 4]
  const void* hidden;  // [batch, padded width]
  const void* memory;  // [batch, width], of an LSTM.
  i64 is_backward;
};

struct Recurrent {
  RecurrentDirection directions[2];
  void* outputs;  // [time, batch, directions, padded width]
  void* memory;   // [directions, batch, width], of an LSTM.
  i64 time, batch;
  i64 splits;  // The blocks that share out the batch, for each tile of units.
  Signals* signals;
};

}  // namespace ingot::cuda
