// LSTM, GRU and plain recurrent layers, and their single steps.
#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/counted_loop.h"

namespace ingot::aten {
namespace {

enum class Cell : uint8_t { lstm, gru, tanh, relu };

int gate_count(Cell cell) {
  if (cell == Cell::lstm) return 4;
  return cell == Cell::gru ? 3 : 1;
}

size_t state_count(Cell cell) { return cell == Cell::lstm ? 2 : 1; }

struct Weights {
  Tensor input;
  Tensor hidden;
  std::optional<Tensor> input_bias = {};
  std::optional<Tensor> hidden_bias = {};
  std::optional<Tensor> projection = {};
};

// The next state, the hidden part first. `inputs` are the gates' shares from the input, as [batch, gates].
Tensors advance(Cell cell, Tensor inputs, const Tensors& state, const Weights& weights) {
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

struct Pass {
  Tensor outputs;  // [time, batch, features]
  Tensors state;
};

Pass run_layer(Cell cell, Tensor x, Tensors state, const Weights& weights, bool is_reversed) {
  Builder& builder = x.builder();
  expect_rank(x, 3, 3, "input");
  const Expr length = x.size(0);
  builder.require(length > 0, {"a recurrent layer needs at least one step"});
  // The input's share of the gates is one large product for all steps.
  const Tensor inputs = linear(x, weights.input, weights.input_bias);
  state.push_back(full(builder, inserted(state[0].shape(), 0, length), real(0, x.dtype())));
  state = repeat_steps(length, state, [&](Expr step, const Tensors& carried) {
    const Expr time = is_reversed ? length - 1 - step : step;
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

// One set for each layer and direction.
std::vector<Weights> weights_of(const Call& call, int64_t count) {
  const Tensors all = call.tensors("params");
  const bool has_biases = call.flag("has_biases");
  const int64_t plain = has_biases ? 4 : 2;
  const bool has_projection = count > 0 && std::ssize(all) == (plain + 1) * count;
  if (count < 1 || (!has_projection && std::ssize(all) != plain * count)) {
    throw UserError("{} parameters do not fit {} layers and directions", all.size(), count);
  }
  std::vector<Weights> sets;
  for (auto next = all.begin(); next != all.end();) {
    Weights weights{.input = *next++, .hidden = *next++};
    if (has_biases) {
      weights.input_bias = *next++;
      weights.hidden_bias = *next++;
    }
    if (has_projection) weights.projection = *next++;
    sets.push_back(weights);
  }
  return sets;
}

Tensors run_layers(const Call& call, Cell cell) {
  const int64_t layers = call.integer("num_layers");
  const int directions = call.flag("bidirectional") ? 2 : 1;
  refuse_randomness(call.flag("train") && layers > 1 && call.real("dropout") != 0);
  const std::vector<Weights> weights = weights_of(call, layers * directions);
  const auto in_time_order = [&](Tensor x) { return call.flag("batch_first") ? transpose(x, 0, 1) : x; };
  expect_rank(call.tensor("input"), 3, 3, "input");
  Tensor x = in_time_order(float_tensor(call, "input"));
  const Tensors initial = call.tensors("hx");
  if (initial.size() != state_count(cell)) throw UserError("hx has {} parts", initial.size());
  for (const Tensor part : initial)
    require_shape(part, {std::ssize(weights), x.size(1), with_rank(part, 1).size(-1)}, "hx");
  std::vector<Tensors> finals(initial.size());
  Tensors outputs;
  for (size_t set = 0; set < weights.size(); ++set) {
    Tensors state;
    for (const Tensor part : initial) state.push_back(pick(part, 0, set));
    const Pass pass = run_layer(cell, x, state, weights[set], /*is_reversed=*/!outputs.empty());
    for (size_t part = 0; part < finals.size(); ++part)
      finals[part].push_back(unsqueeze(pass.state[part], 0));
    outputs.push_back(pass.outputs);
    if (std::ssize(outputs) == directions) x = concatenate(std::exchange(outputs, {}), 2);
  }
  Tensors results{in_time_order(x)};
  for (const Tensors& parts : finals) results.push_back(concatenate(parts, 0));
  return results;
}

Value run_cell(const Call& call, Cell cell) {
  const Weights weights{.input = call.tensor("w_ih"),
                        .hidden = call.tensor("w_hh"),
                        .input_bias = call.optional_tensor("b_ih"),
                        .hidden_bias = call.optional_tensor("b_hh")};
  const Tensor inputs = linear(float_tensor(call, "input"), weights.input, weights.input_bias);
  const Tensors state = advance(cell, inputs, call.tensors("hx"), weights);
  return state.size() == 1 ? Value(state[0]) : Value(state);
}

// One direction of one LSTM layer, as decompositions on the CPU leave it.
Value run_onednn_layer(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  expect_rank(x, 3, 3, "input");
  Weights weights{.input = call.tensor("weight0"), .hidden = call.tensor("weight1")};
  if (call.flag("has_biases")) {
    weights.input_bias = call.tensor("weight2");
    weights.hidden_bias = call.tensor("weight3");
  }
  const Tensor hidden = call.tensor("hx_");
  const Tensor memory = call.tensor("cx_");
  const Shape shape{x.size(1), call.size("hidden_size")};
  const Pass pass = run_layer(Cell::lstm, x, {reshape(hidden, shape), reshape(memory, shape)}, weights,
                              call.flag("reverse"));
  return Values{
      pass.outputs, reshape(pass.state[0], hidden.shape()), reshape(pass.state[1], memory.shape()), {}};
}

void add_cell(Registry& registry, std::string_view name, Cell cell) {
  add_alike(registry, {fmt::format("{}.input", name)},
            "Tensor input, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, float dropout, "
            "bool train, bool bidirectional, bool batch_first",
            [=](const Call& call) { return run_layers(call, cell); });
  add_alike(registry, {fmt::format("{}_cell", name)},
            "Tensor input, Tensor[] hx, Tensor w_ih, Tensor w_hh, Tensor? b_ih=None, Tensor? b_hh=None",
            [=](const Call& call) { return run_cell(call, cell); });
}

}  // namespace

void add_recurrent_layers(Registry& registry) {
  add_cell(registry, "lstm", Cell::lstm);
  add_cell(registry, "gru", Cell::gru);
  add_cell(registry, "rnn_tanh", Cell::tanh);
  add_cell(registry, "rnn_relu", Cell::relu);
  registry.add(
      "mkldnn_rnn_layer(Tensor input, Tensor weight0, Tensor weight1, Tensor weight2, Tensor weight3, "
      "Tensor hx_, Tensor cx_, bool reverse, int[] batch_sizes, int mode, int hidden_size, int num_layers, "
      "bool has_biases, bool bidirectional, bool batch_first, bool train) "
      "-> (Tensor, Tensor, Tensor, Tensor)",
      run_onednn_layer);
}

}  // namespace ingot::aten
