#include "compiler/ops/layers/recurrent.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/formulas.h"
#include "compiler/ops/products.h"
#include "compiler/ops/subscripts.h"
#include "compiler/ops/tensors.h"

namespace ingot {
namespace {

// The input's share of the gates is one large product for all steps.
Pass pass_over(Tensor x, const Tensors& state, const CellWeights& weights, bool is_backward) {
  return {linear(x, weights.input, weights.input_bias),
          weights.hidden,
          weights.hidden_bias,
          state,
          weights.projection,
          is_backward};
}

// Each row's own steps come first, in the order in which they run. After them an LSTM keeps its memory.
Recurrence one_uneven_pass(Cell cell, const Pass& pass, Tensor lengths) {
  Builder& builder = lengths.builder();
  const Expr time = pass.inputs.size(0), width = pass.state.back().size(1);
  const auto is_live = [&](const Index& i) { return cast(i[0], DType::i64) < lengths.at({i[1]}); };
  const auto last_step = [&](const Index& i) { return lengths.at({i[1]}) - 1; };
  const auto in_order = [&](const Index& i) {
    return pass.is_backward ? with(i, 0, trusted(last_step(i) - cast(i[0], DType::i64), time)) : i;
  };
  Pass forward = pass;
  forward.is_backward = false;
  forward.inputs = builder.map(pass.inputs.shape(), [&](const Index& i) {
    const auto gate = [&](double value) { return real(cell == Cell::lstm ? value : 0, pass.inputs.dtype()); };
    constexpr double saturated = 60000;  // Finite even in float16.
    const Expr idle =
        select(i[2] < width, gate(-saturated), select(i[2] < 2 * width, gate(saturated), gate(0)));
    return select(is_live(i), pass.inputs.at(in_order(i)), idle);
  });
  Recurrence found = recur(cell, {forward});
  const Tensor outputs = found.outputs;
  found.outputs = builder.map(outputs.shape(),
                              [&](const Index& i) { return choose(is_live(i), outputs.at(in_order(i)), 0); });
  found.state[0] = builder.map(found.state[0].shape(), [&](const Index& i) {
    return select(is_live(i), outputs.at(with(i, 0, trusted(last_step(i), time))),
                  pass.state[0].at(without(i, 0)));
  });
  return found;
}

}  // namespace

Recurrence recur_unevenly(Cell cell, const std::vector<Pass>& passes, Tensor lengths) {
  Recurrence all = one_uneven_pass(cell, passes[0], lengths);
  if (passes.size() == 1) return all;
  const Recurrence back = one_uneven_pass(cell, passes[1], lengths);
  all.outputs = concatenate({all.outputs, back.outputs}, 2);
  for (size_t part = 0; part < all.state.size(); ++part)
    all.state[part] = concatenate({all.state[part], back.state[part]}, 0);
  return all;
}

Tensors recurrent_step(Cell cell, Tensor x, const Tensors& state, const CellWeights& weights) {
  const Pass pass = pass_over(x, state, weights, /*is_backward=*/false);
  return advance(cell, pass, pass.inputs, state);
}

Recurrence recurrent_layer(Cell cell, Tensor x, const Tensors& state, const CellWeights& weights,
                           Time order) {
  expect_rank(x, 3, 3, "input");
  return recur(cell, {pass_over(x, state, weights, order == Time::backward)});
}

Recurrence recurrent_layers(Cell cell, Tensor x, const Tensors& initial,
                            const std::vector<CellWeights>& weights, int directions,
                            std::optional<Tensor> lengths) {
  expect_rank(x, 3, 3, "input");
  if (std::ssize(initial) != state_count(cell)) throw UserError("the state has {} parts", initial.size());
  for (const Tensor part : initial)
    require_shape(part, {std::ssize(weights), x.size(1), with_rank(part, 1).size(-1)}, "hx");
  std::vector<Tensors> finals(initial.size());
  std::vector<Pass> passes;
  for (size_t set = 0; set < weights.size(); ++set) {
    Tensors state;
    for (const Tensor part : initial) state.push_back(pick(part, 0, set));
    passes.push_back(pass_over(x, state, weights[set], !passes.empty()));
    if (std::ssize(passes) < directions) continue;
    const Recurrence layer = lengths ? recur_unevenly(cell, passes, *lengths) : recur(cell, passes);
    for (size_t part = 0; part < finals.size(); ++part) finals[part].push_back(layer.state[part]);
    x = layer.outputs;
    passes.clear();
  }
  Tensors state;
  for (const Tensors& parts : finals) state.push_back(concatenate(parts, 0));
  return {x, state};
}

}  // namespace ingot
