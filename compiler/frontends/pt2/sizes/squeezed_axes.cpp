#include "compiler/frontends/pt2/sizes/squeezed_axes.h"

#include <algorithm>
#include <array>
#include <set>

#include "compiler/frontends/pt2/origin.h"
#include "compiler/graph/requirements.h"

namespace ingot::pt2 {
namespace {

// clang-format off
constexpr auto pointwise = std::to_array<std::string_view>({
    "abs", "add", "alias", "ceil", "clamp", "clamp_max", "clamp_min", "clip", "clone", "contiguous", "cos", "detach",
    "div", "elu", "eq", "erf", "exp", "expm1", "floor", "ge", "gelu", "gt", "hardtanh", "le", "leaky_relu", "log",
    "log1p", "log_sigmoid", "logical_and", "logical_not", "logical_or", "lt", "maximum", "minimum", "mul", "ne", "neg",
    "pow", "reciprocal", "relu", "round", "rsqrt", "rsub", "sigmoid", "sign", "silu", "sin", "softplus", "sqrt",
    "square", "sub", "tanh", "to", "_to_copy", "where",
});
// clang-format on

bool is_pointwise(const ExportedNode& node) {
  std::string_view name = operator_name(node);
  if (!name.starts_with("aten.") || name == "aten.where.default" || name == "aten.to.other") return false;
  name.remove_prefix(name.find('.') + 1);
  return node.outputs.size() == 1 && node.input("out") == nullptr &&
         std::ranges::count(pointwise, name.substr(0, name.find('.'))) > 0;
}

// These take their operand's elements in order, whatever its shape.
bool ignores_shape(const ExportedNode& node) {
  constexpr std::array names{"aten.view.default", "aten.reshape.default", "aten.ravel.default",
                             "aten.sum.default", "aten.mean.default"};
  const std::string_view name = operator_name(node);
  return std::ranges::count(names, name) > 0 ||
         (name == "aten.flatten.using_ints" && node.inputs.size() == 1);
}

}  // namespace

Axes SqueezedAxes::postpone(const ExportedNode& squeeze, Tensor x, Axes axes) {
  const auto* result = squeeze.outputs.size() == 1 ? squeeze.outputs[0].as<Reference>() : nullptr;
  for (int axis = 0; result != nullptr && std::ranges::count(axes, axis) > 0 && axis < x.rank(); ++axis) {
    const Expr size = builder_.simplify(x.size(axis));
    if (size.is(1)) continue;
    if (const Expr example = at_example(size); example.is_null() || !example.is(1)) {
      first_sizes_[result->name] = size;
      std::erase(axes, axis);
    }
    break;
  }
  return axes;
}

void SqueezedAxes::pass_through(const ExportedGraph& graph, const ExportedNode& node) {
  if (first_sizes_.empty() || ignores_shape(node)) return;
  const auto operands = leaves_of(node.inputs);
  if (!broadcasts_alike(graph, node)) {
    for (const Argument* operand : operands) require_rank(*operand);
    return;
  }
  // The result has its first axis in eager too if any operand that reaches that axis is sure to have it.
  Expr first_size;
  for (const Argument* operand : operands) {
    const TensorMeta* meta = graph.meta_of(*operand);
    if (meta == nullptr || meta->sizes.size() < graph.meta_of(node.outputs[0])->sizes.size()) continue;
    first_size = first_size_of(*operand);
    if (first_size.is_null()) return;
  }
  if (!first_size.is_null()) first_sizes_[node.outputs[0].as<Reference>()->name] = first_size;
}

// A tensor of rank 0 has less say in the result's type, so types must not be mixed.
bool SqueezedAxes::broadcasts_alike(const ExportedGraph& graph, const ExportedNode& node) const {
  if (!is_pointwise(node) || graph.meta_of(node.outputs[0]) == nullptr) return false;
  std::set<std::string_view> types;
  for (const Argument* operand : leaves_of(node.inputs)) {
    const TensorMeta* meta = graph.meta_of(*operand);
    if (meta != nullptr && meta->dtype != "bool") types.insert(meta->dtype);
  }
  return types.size() <= 1;
}

void SqueezedAxes::require_rank(const Argument& argument) {
  const Expr size = first_size_of(argument);
  if (size.is_null()) return;
  builder_.require(size != 1, with_symbols("the model is compiled for " + to_string(size != 1), size != 1));
}

Expr SqueezedAxes::first_size_of(const Argument& argument) const {
  const auto* reference = argument.as<Reference>();
  const auto found = reference == nullptr ? first_sizes_.end() : first_sizes_.find(reference->name);
  return found == first_sizes_.end() ? Expr() : found->second;
}

}  // namespace ingot::pt2
