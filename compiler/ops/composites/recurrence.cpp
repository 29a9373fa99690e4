#include "compiler/ops/composites/recurrence.h"

#include <fmt/format.h>

#include "compiler/graph/requirements.h"
#include "compiler/ops/checks.h"
#include "compiler/ops/counted_loop.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// The state, and then the outputs.
Tensors step_through(Cell cell, const Pass& pass) {
  Builder& builder = pass.inputs.builder();
  const Expr length = pass.inputs.size(0);
  Tensors state = pass.state;
  state.push_back(full(builder, inserted(state[0].shape(), 0, length), real(0, pass.inputs.dtype())));
  return repeat_steps(length, state, [&](Expr step, const Tensors& carried) {
    const Expr time = pass.is_backward ? length - 1 - step : step;
    Tensors next =
        advance(cell, pass, pick(pass.inputs, 0, time), Tensors(carried.begin(), carried.end() - 1));
    const Tensor output = next[0];
    require_shape(output, carried[0].shape(), "the hidden state");
    next.push_back(builder.scatter(carried.back(), output.shape(), {.is_unique = true}, [&](const Index& i) {
      return Write{inserted(i, 0, time), output.at(i)};
    }));
    return next;
  });
}

Recurrence by_loops(Cell cell, const std::vector<Pass>& passes) {
  Tensors outputs;
  std::vector<Tensors> parts(state_count(cell));
  for (const Pass& pass : passes) {
    const Tensors results = step_through(cell, pass);
    outputs.push_back(results.back());
    for (size_t part = 0; part < parts.size(); ++part) parts[part].push_back(unsqueeze(results[part], 0));
  }
  Recurrence all{concatenate(outputs, 2), {}};
  for (const Tensors& part : parts) all.state.push_back(concatenate(part, 0));
  return all;
}

Tensors checked_operands(Cell cell, const Pass& pass, const Shape& state) {
  const Expr gates = gate_count(cell) * state[1];
  const DType type = pass.inputs.dtype();
  Tensors operands{pass.inputs, pass.weight, pass.bias.value_or(zeros(pass.inputs.builder(), {gates}, type))};
  require_shape(pass.inputs, {pass.inputs.size(0), state[0], gates}, "the gates");
  require_shape(pass.weight, {gates, state[1]}, "the hidden weights");
  require_shape(operands.back(), {gates}, "the hidden bias");
  for (const Tensor part : pass.state) require_shape(part, state, "the state");
  operands.insert(operands.end(), pass.state.begin(), pass.state.end());
  for (const Tensor operand : operands) require_same_type(pass.inputs, operand);
  return operands;
}

}  // namespace

Tensors advance(Cell cell, const Pass& pass, Tensor inputs, const Tensors& state) {
  Builder& builder = inputs.builder();
  if (std::ssize(state) != state_count(cell)) throw UserError("the state has {} parts", state.size());
  const Tensor carried = state.back();
  expect_rank(carried, 2, 2, "the state");
  const Expr width = carried.size(1);
  require_shape(inputs, {carried.size(0), gate_count(cell) * width}, "the gates");
  const Tensor hidden = linear(state[0], pass.weight, pass.bias);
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
  return {pass.projection ? linear(output, *pass.projection, {}) : output, memory};
}

Recurrence recur(Cell cell, const std::vector<Pass>& passes) {
  const Pass& first = passes.front();
  Builder& builder = first.inputs.builder();
  const Expr length = first.inputs.size(0);
  builder.require(length > 0, {"a recurrent layer needs at least one step"});
  if (std::ssize(first.state) != state_count(cell))
    throw UserError("the state has {} parts", first.state.size());
  expect_rank(first.state[0], 2, 2, "the state");
  if (first.projection || is_unrolled(length)) return by_loops(cell, passes);

  const auto operation = std::make_shared<RecurrentSteps>(cell, first.is_backward);
  const Shape state = first.state[0].shape(), states = inserted(state, 0, std::ssize(passes));
  prim::Composite node{operation, {}};
  for (const Pass& pass : passes) {
    for (const Tensor operand : checked_operands(cell, pass, state)) node.operands.push_back(operand.id());
  }
  if (cell == Cell::lstm) node.further_results = {{states, first.inputs.dtype()}};
  Tensors results = builder.composite(node, {length, state[0], states[0] * state[1]}, first.inputs.dtype());
  const Tensor outputs = results[0];
  results[0] = builder.map(states, [&](const Index& i) {
    return outputs.at({first.is_backward ? 0 : (1 - i[0]) * (length - 1), i[1], i[0] * state[1] + i[2]});
  });
  return {outputs, results};
}

std::vector<Pass> RecurrentSteps::passes(const Application& application) const {
  std::vector<Pass> all;
  for (size_t first = 0; first < application.composite().operands.size(); first += operands_per_pass()) {
    const auto operand = [&](Operand which) { return application.operand(first + which); };
    all.push_back(
        {operand(inputs), operand(weight), operand(bias), {operand(hidden)}, {}, is_backward(first)});
    if (cell_ == Cell::lstm) all.back().state.push_back(operand(memory));
  }
  return all;
}

std::string RecurrentSteps::attributes() const {
  const char* const names[] = {"lstm", "gru", "tanh", "relu"};
  return fmt::format("{}{}", names[static_cast<int>(cell_)], starts_backward_ ? ", backward" : "");
}

Tensors RecurrentSteps::compose(const Application& application) const {
  Recurrence all = by_loops(cell_, passes(application));
  all.state[0] = all.outputs;
  return all.state;
}

}  // namespace ingot
