// The kinds of recurrent layer, for the compiler and the kernels.
#pragma once

#include "kernels/types.h"

namespace ingot {

// An LSTM's gates are input, forget, candidate and output, and its state is the hidden part and the memory.
// A GRU's are reset, update and candidate; the reset applies after the hidden product and its bias.
enum class Cell : u8 { lstm, gru, tanh, relu };

constexpr int gate_count(Cell cell) {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}
constexpr int state_count(Cell cell) { return cell == Cell::lstm ? 2 : 1; }

}  // namespace ingot
