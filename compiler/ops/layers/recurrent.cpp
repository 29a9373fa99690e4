#include "compiler/ops/layers/recurrent.h"

#include "compiler/ops/checks.h"
#include "compiler/ops/products.h"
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

}  // namespace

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
                            const std::vector<CellWeights>& weights, int directions) {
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
    const Recurrence layer = recur(cell, passes);
    for (size_t part = 0; part < finals.size(); ++part) finals[part].push_back(layer.state[part]);
    x = layer.outputs;
    passes.clear();
  }
  Tensors state;
  for (const Tensors& parts : finals) state.push_back(concatenate(parts, 0));
  return {x, state};
}

}  // namespace ingot
