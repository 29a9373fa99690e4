// LSTM, GRU and plain recurrent layers, and their single steps.
#include "compiler/ops/layers/recurrent.h"

#include "compiler/frontends/aten/math_operators.h"
#include "compiler/ops/composites/scan.h"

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

Recurrence run_stack(const Call& call, Cell cell, Tensor x, std::optional<Tensor> lengths = {}) {
  const int64_t layers = call.integer("num_layers");
  const int directions = call.flag("bidirectional") ? 2 : 1;
  refuse_randomness(call.flag("train") && layers > 1 && call.real("dropout") != 0);
  return recurrent_layers(cell, x, call.tensors("hx"), weights_of(call, layers * directions), directions,
                          lengths);
}

Tensors run_layers(const Call& call, Cell cell) {
  const auto in_time_order = [&](Tensor x) { return call.flag("batch_first") ? transpose(x, 0, 1) : x; };
  expect_rank(call.tensor("input"), 3, 3, "input");
  Recurrence pass = run_stack(call, cell, in_time_order(float_tensor(call, "input")));
  pass.state.insert(pass.state.begin(), in_time_order(pass.outputs));
  return pass.state;
}

// `data` has, for each step in turn, the first batch_sizes[step] rows.
Tensors run_packed(const Call& call, Cell cell) {
  Builder& builder = call.builder();
  const Tensor data = float_tensor(call, "data"), sizes = cast(call.tensor("batch_sizes"), DType::i64);
  expect_rank(data, 2, 2, "data");
  expect_rank(sizes, 1, 1, "batch_sizes");
  expect(!call.tensors("hx").empty(), "it needs a first state");
  expect_rank(call.tensors("hx")[0], 3, 3, "hx");
  const Expr steps = sizes.size(0), rows = call.tensors("hx")[0].size(1), total = data.size(0);
  builder.require(steps > 0 && total > 0, {"a packed sequence must not be empty"});
  const Tensor ends = scan(Reducer::sum, sizes);
  const auto is_valid = [&](const Index& i) {
    return sizes.at(i) > 0 && sizes.at(i) <= sizes.at({max(i[0] - 1, 0)}) &&
           sizes.at({0}) == cast(rows, DType::i64) && ends.at({steps - 1}) == cast(total, DType::i64);
  };
  builder.check({steps}, is_valid, {},
                {"batch_sizes must fall from the state's number of rows, and add up to the data's"});
  const auto exists = [&](const Index& i) { return cast(i[1], DType::i64) < sizes.at({i[0]}); };
  const auto place = [&](const Index& i) {
    return Index{trusted(ends.at({i[0]}) - sizes.at({i[0]}) + cast(i[1], DType::i64), total), i[2]};
  };
  const Tensor lengths = builder.reduce(
      Reducer::sum, {rows}, {steps},
      [&](const Index& row, const Index& step) { return cast(exists({step[0], row[0]}), DType::i64); });
  const Tensor x =
      builder.map({steps, rows, data.size(1)}, [&](const Index& i) { return data.at(place(i)); });
  Recurrence pass = run_stack(call, cell, x, lengths);
  const Tensor blank = zeros(builder, {total, pass.outputs.size(2)}, data.dtype());
  pass.state.insert(pass.state.begin(), builder.scatter(blank, pass.outputs.shape(), {}, [&](const Index& i) {
    return Write{place(i), pass.outputs.at(i), exists(i)};
  }));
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
  add_alike(registry, {fmt::format("{}.data", name)},
            "Tensor data, Tensor batch_sizes, Tensor[] hx, Tensor[] params, bool has_biases, int num_layers, "
            "float dropout, bool train, bool bidirectional",
            [=](const Call& call) { return run_packed(call, cell); });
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
