// LSTM, GRU and plain recurrent layers, and their single steps.
#include "compiler/ops/layers/recurrent.h"

#include "compiler/frontends/aten/math_operators.h"

namespace ingot::aten {
namespace {

// One set for each layer and direction.
std::vector<CellWeights> weights_of(const Call& call, int64_t count) {
  const Tensors all = call.tensors("params");
  const bool has_biases = call.flag("has_biases");
  const int64_t plain = has_biases ? 4 : 2;
  const bool has_projection = count > 0 && std::ssize(all) == (plain + 1) * count;
  if (count < 1 || (!has_projection && std::ssize(all) != plain * count)) {
    throw UserError("{} parameters do not fit {} layers and directions", all.size(), count);
  }
  std::vector<CellWeights> sets;
  for (auto next = all.begin(); next != all.end();) {
    CellWeights weights{.input = *next++, .hidden = *next++};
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
  const std::vector<CellWeights> weights = weights_of(call, layers * directions);
  const auto in_time_order = [&](Tensor x) { return call.flag("batch_first") ? transpose(x, 0, 1) : x; };
  expect_rank(call.tensor("input"), 3, 3, "input");
  const Tensor x = in_time_order(float_tensor(call, "input"));
  Recurrence pass = recurrent_layers(cell, x, call.tensors("hx"), weights, directions);
  pass.state.insert(pass.state.begin(), in_time_order(pass.outputs));
  return pass.state;
}

Value run_cell(const Call& call, Cell cell) {
  const CellWeights weights{.input = call.tensor("w_ih"),
                            .hidden = call.tensor("w_hh"),
                            .input_bias = call.optional_tensor("b_ih"),
                            .hidden_bias = call.optional_tensor("b_hh")};
  const Tensors state = recurrent_step(cell, float_tensor(call, "input"), call.tensors("hx"), weights);
  return state.size() == 1 ? Value(state[0]) : Value(state);
}

// One direction of one LSTM layer, as decompositions on the CPU leave it.
Value run_onednn_layer(const Call& call) {
  const Tensor x = float_tensor(call, "input");
  expect_rank(x, 3, 3, "input");
  CellWeights weights{.input = call.tensor("weight0"), .hidden = call.tensor("weight1")};
  if (call.flag("has_biases")) {
    weights.input_bias = call.tensor("weight2");
    weights.hidden_bias = call.tensor("weight3");
  }
  const Tensor hidden = call.tensor("hx_");
  const Tensor memory = call.tensor("cx_");
  const Shape shape{x.size(1), call.size("hidden_size")};
  const Recurrence pass = recurrent_layer(Cell::lstm, x, {reshape(hidden, shape), reshape(memory, shape)},
                                          weights, call.flag("reverse") ? Time::backward : Time::forward);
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
