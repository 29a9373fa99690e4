#include "compiler/frontends/pt2/sizes/short_sizes.h"

#include <algorithm>

#include "compiler/frontends/pt2/aliasing.h"

namespace ingot::pt2 {
namespace {

Expr with_input_sizes(Expr size, const std::function<Expr(Expr)>& replace) {
  return rewrite(size, [&](Expr part) {
    return part.op() == Op::symbol && !part.example().is_null() ? replace(part) : Expr();
  });
}

// Whether the argument can carry a number into the result's shape. A list does so through its length.
bool may_give_size(const aten::Parameter& parameter, const Argument& argument) {
  if (argument.as<Arguments>() != nullptr) return true;
  // A slice that takes everything may be recorded as a view without bounds.
  if (parameter.holds_elements) return parameter.is_aliased;
  return argument.as<Expr>() != nullptr || argument.as<Reference>() != nullptr;
}

}  // namespace

bool is_short_size(const Recorded& recorded, Expr size) {
  if (size.is_constant() || recorded.example.is_null()) return false;
  const Expr least = with_input_sizes(
      size, [](Expr input) { return integer(std::max<int64_t>(input.range().low, 1), input.dtype()); });
  if (!least.is_constant() || same(least, recorded.example)) return false;
  const auto as_traced = [](Expr input) { return max(input, integer(2, input.dtype())); };
  return recorded.formula.empty() || with_input_sizes(size, as_traced).is_constant();
}

void ShortSizes::note_input(const Argument& input) {
  if (const auto* reference = input.as<Reference>()) tensors_[reference->name].shaped_at = 0;
}

Exprs ShortSizes::note_call(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op) {
  ++now_;
  History call = of_arguments(graph, node, op);
  for (const Argument* output : leaves_of(node.outputs)) {
    if (const auto* reference = output->as<Reference>()) tensors_[reference->name].shaped_at = call.shaped_at;
  }
  const auto may_have_entered = [&](Expr symbol) { return readable_since_.at(symbol) < call.shaped_at; };
  std::erase_if(call.short_sizes,
                [&](Expr size) { return std::ranges::any_of(collect(size, Op::symbol), may_have_entered); });
  return call.short_sizes;
}

void ShortSizes::note_size(std::string_view tensor, const Recorded& recorded, Expr size) {
  for (const Expr symbol : collect(size, Op::symbol)) readable_since_.emplace(symbol, now_);
  // Without a formula even `x.shape` gives the bare number, and export drops a tensor that is only measured.
  if (!recorded.formula.empty()) tensors_[tensor].short_sizes.push_back(size);
}

ShortSizes::History ShortSizes::of_arguments(const ExportedGraph& graph, const ExportedNode& node,
                                             const aten::Operator& op) {
  std::vector<Time> times;
  Exprs short_sizes;
  for (const Argument* input : leaves_of(node.inputs)) {
    if (graph.meta_of(*input) == nullptr) continue;
    const History& tensor = tensors_[input->as<Reference>()->name];
    times.push_back(tensor.shaped_at);
    short_sizes.insert(short_sizes.end(), tensor.short_sizes.begin(), tensor.short_sizes.end());
  }
  if (times.empty()) return {};
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    const Argument* argument = argument_for(node, op, i);
    if (argument != nullptr && may_give_size(op.parameters[i], *argument)) times.push_back(now_);
  }
  return {std::ranges::max(times), short_sizes};
}

}  // namespace ingot::pt2
