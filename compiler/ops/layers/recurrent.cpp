#include "compiler/ops/layers/recurrent.h"

#include <utility>

#include "compiler/ops/checks.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

int gate_count(Cell cell) {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

size_t state_count(Cell cell) { return cell == Cell::lstm ? 2 : 1; }

// The next state, the hidden part first. `inputs` are the gates' shares from the input, as [batch, gates].
Tensors advance(Cell cell, Tensor inputs, const Tensors& state, const CellWeights& weights) {
  Builder& builder = inputs.builder();
  if (state.size() != state_count(cell)) throw UserError("the state has {} parts", state.size());
  const Tensor carried = state.back();
  expect_rank(carried, 2, 2, "the state");
  const Expr width = carried.size(1);
  require_shape(inputs, {carried.size(0), gate_count(cell) * width}, "the gates");
  const Tensor hidden = linear(state[0], weights.hidden, weights.hidden_bias);
  require_shape(hidden, inputs.shape(), "the hidden gates");
  const auto share = [&](Tensor gates, int gate, const Index& i) {
    return widen(gates.at({i[0], (gate * width) + i[1]}));
  };
  const auto gate = [&](int number, const Index& i) {
    return share(inputs, number, i) + share(hidden, number, i);
  };
  const auto next = [&](const Element& element) {
    return builder.map(carried.shape(), [&](const Index& i) { return cast(element(i), carried.dtype()); });
  };
  if (cell == Cell::gru) {
    return {next([&](const Index& i) {
      const Expr candidate = tanh(share(inputs, 2, i) + (sigmoid(gate(0, i)) * share(hidden, 2, i)));
      return fma(widen(carried.at(i)) - candidate, sigmoid(gate(1, i)), candidate);
    })};
  }
  if (cell != Cell::lstm) {
    return {next([&](const Index& i) { return cell == Cell::tanh ? tanh(gate(0, i)) : relu(gate(0, i)); })};
  }
  const Tensor memory = next([&](const Index& i) {
    return fma(sigmoid(gate(1, i)), widen(carried.at(i)), sigmoid(gate(0, i)) * tanh(gate(2, i)));
  });
  const Tensor output = next([&](const Index& i) { return sigmoid(gate(3, i)) * tanh(widen(memory.at(i))); });
  return {weights.projection ? linear(output, *weights.projection, {}) : output, memory};
}

}  // namespace

Tensors recurrent_step(Cell cell, Tensor x, const Tensors& state, const CellWeights& weights) {
  return advance(cell, linear(x, weights.input, weights.input_bias), state, weights);
}

Recurrence recurrent_layer(Cell cell, Tensor x, Tensors state, const CellWeights& weights, Time order) {
  Builder& builder = x.builder();
  expect_rank(x, 3, 3, "input");
  const Expr length = x.size(0);
  builder.require(length > 0, {"a recurrent layer needs at least one step"});
  // The input's share of the gates is one large product for all steps.
  const Tensor inputs = linear(x, weights.input, weights.input_bias);
  state.push_back(full(builder, inserted(state[0].shape(), 0, length), real(0, x.dtype())));
  state = repeat_steps(length, state, [&](Expr step, const Tensors& carried) {
    const Expr time = order == Time::backward ? length - 1 - step : step;
    Tensors next = advance(cell, pick(inputs, 0, time), Tensors(carried.begin(), carried.end() - 1), weights);
    const Tensor output = next[0];
    require_shape(output, carried[0].shape(), "the hidden state");
    next.push_back(builder.scatter(carried.back(), output.shape(), {.is_unique = true}, [&](const Index& i) {
      return Write{inserted(i, 0, time), output.at(i)};
    }));
    return next;
  });
  return {state.back(), Tensors(state.begin(), state.end() - 1)};
}

Recurrence recurrent_layers(Cell cell, Tensor x, const Tensors& initial,
                            const std::vector<CellWeights>& weights, int directions) {
  expect_rank(x, 3, 3, "input");
  if (initial.size() != state_count(cell)) throw UserError("the state has {} parts", initial.size());
  for (const Tensor part : initial)
    require_shape(part, {std::ssize(weights), x.size(1), with_rank(part, 1).size(-1)}, "hx");
  std::vector<Tensors> finals(initial.size());
  Tensors outputs;
  for (size_t set = 0; set < weights.size(); ++set) {
    Tensors state;
    for (const Tensor part : initial) state.push_back(pick(part, 0, set));
    const Recurrence pass =
        recurrent_layer(cell, x, state, weights[set], outputs.empty() ? Time::forward : Time::backward);
    for (size_t part = 0; part < finals.size(); ++part)
      finals[part].push_back(unsqueeze(pass.state[part], 0));
    outputs.push_back(pass.outputs);
    if (std::ssize(outputs) == directions) x = concatenate(std::exchange(outputs, {}), 2);
  }
  Tensors state;
  for (const Tensors& parts : finals) state.push_back(concatenate(parts, 0));
  return {x, state};
}

}  // namespace ingot
