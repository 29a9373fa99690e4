// LSTM, GRU and plain recurrent layers, and their single steps.
#pragma once

#include "compiler/ops/composites/recurrence.h"

namespace ingot {

// Matrices are [gates * width, features].
struct CellWeights {
  Tensor input;
  Tensor hidden;
  std::optional<Tensor> input_bias = {};
  std::optional<Tensor> hidden_bias = {};
  std::optional<Tensor> projection = {};  // Of an LSTM's output.
};

// The next state. `x` and each part of the state are [batch, features].
Tensors recurrent_step(Cell cell, Tensor x, const Tensors& state, const CellWeights& weights);

enum class Time : uint8_t { forward, backward };
// Each part of the final state has a first axis of size 1.
Recurrence recurrent_layer(Cell cell, Tensor x, const Tensors& state, const CellWeights& weights, Time order);

// As `recur`, where each row ends at its own length (int64, from 0 to the time). Its outputs are zero from
// there.
Recurrence recur_unevenly(Cell cell, const std::vector<Pass>& passes, Tensor lengths);

// A stack of layers that run in 1 or 2 `directions`. `weights`, and the first axis of each part of the state,
// have an entry for each layer and direction.
Recurrence recurrent_layers(Cell cell, Tensor x, const Tensors& initial,
                            const std::vector<CellWeights>& weights, int directions,
                            std::optional<Tensor> lengths = {});

}  // namespace ingot
