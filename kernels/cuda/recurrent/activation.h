// What a recurrent cell makes of one unit's gates.
#pragma once

#include "kernels/cells.h"
#include "kernels/cuda/math.h"

namespace ingot::cuda {

// `carried` is an LSTM's memory, which moves on, or a GRU's previous output.
template <Cell cell>
INGOT_INLINE f32 activate(const f32* inputs, const f32* hidden, f32& carried) {
  const auto gate = [&](int number) { return inputs[number] + hidden[number]; };
  const auto sigmoid = [](f32 x) { return rough_quotient(1, 1 + exp(-x)); };
  if constexpr (cell == Cell::lstm) {
    carried = fma(sigmoid(gate(1)), carried, sigmoid(gate(0)) * tanh(gate(2)));
    return sigmoid(gate(3)) * tanh(carried);
  } else if constexpr (cell == Cell::gru) {
    const f32 candidate = tanh(fma(sigmoid(gate(0)), hidden[2], inputs[2]));
    return fma(carried - candidate, sigmoid(gate(1)), candidate);
  } else {
    return cell == Cell::tanh ? tanh(gate(0)) : max(gate(0), 0.0F);
  }
}

}  // namespace ingot::cuda
