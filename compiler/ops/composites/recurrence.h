// The steps of a recurrent layer, once the input's share of the gates is known.
#pragma once

#include "compiler/graph/operation.h"
#include "kernels/cells.h"

namespace ingot {

// One direction of a layer.
struct Pass {
  Tensor inputs;  // [time, batch, gates * width]
  Tensor weight;  // [gates * width, width of the hidden part]
  std::optional<Tensor> bias;
  Tensors state;                          // Each part is [batch, its width].
  std::optional<Tensor> projection = {};  // Of an LSTM's output.
  bool is_backward = false;
};

struct Recurrence {
  Tensor outputs;  // [time, batch, features], as the input is.
  Tensors state;   // After the last step.
};

// The next state, the hidden part first. `inputs` is one step of the pass's.
Tensors advance(Cell cell, const Pass& pass, Tensor inputs, const Tensors& state);

// One or two passes, the second of which goes backward. Their outputs lie side by side, and each part of the
// state is [passes, batch, its width].
Recurrence recur(Cell cell, const std::vector<Pass>& passes);

// The operands are those below for each pass, of which only an LSTM has the last. The results are the
// outputs, and an LSTM's memory.
class RecurrentSteps final : public Operation {
 public:
  static constexpr std::string_view kind = "recurrence";
  enum Operand : uint8_t { inputs, weight, bias, hidden, memory };

  RecurrentSteps(Cell cell, bool starts_backward) : cell_(cell), starts_backward_(starts_backward) {}

  Cell cell() const { return cell_; }
  size_t operands_per_pass() const { return hidden + state_count(cell_); }
  bool is_backward(size_t pass) const { return starts_backward_ || pass > 0; }
  std::vector<Pass> passes(const Application& application) const;

  std::string_view name() const override { return kind; }
  std::string attributes() const override;
  Tensors compose(const Application& application) const override;

 private:
  Cell cell_;
  bool starts_backward_;
};

}  // namespace ingot
