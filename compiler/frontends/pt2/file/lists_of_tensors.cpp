// Eager runs a `_foreach` operator as the plain one on each item in turn, and so does this.
#include <algorithm>

#include "compiler/frontends/pt2/file/exported.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

struct Plain {
  std::string name, overload = "default";
  std::string second = "other";  // What it calls the operand after the first.
};

Plain plain_form_of(const std::string& name) {
  if (name == "add" || name == "sub" || name == "mul" || name == "div") return {name, "Tensor"};
  if (name == "maximum" || name == "clamp_min") return {"clamp_min", "Tensor", "min"};
  if (name == "minimum" || name == "clamp_max") return {"clamp_max", "Tensor", "max"};
  if (name == "lerp") return {name, "Tensor", "end"};
  if (name == "pow") return {name, "Tensor_Tensor", "exponent"};
  if (name == "addcmul" || name == "addcdiv") return {name, "default", "value"};
  if (name == "norm") return {"linalg_vector_norm"};
  return {name == "powsum" ? "linalg__powsum" : name};
}

}  // namespace

std::vector<ExportedNode> expand_lists(ExportedNode node) {
  constexpr std::string_view space = "torch.ops.aten.", prefix = "_foreach_";
  if (!node.target.starts_with(std::string(space).append(prefix))) return {std::move(node)};
  const size_t start = space.size() + prefix.size(), end = node.target.rfind('.');
  const bool is_in_place = end > start && node.target[end - 1] == '_';
  const auto list = std::ranges::find_if(
      node.inputs, [](const Argument& input) { return input.as<Arguments>() != nullptr; });
  const Argument* scalars = node.input("scalars");
  const bool has_tensor_of_scalars = scalars != nullptr && scalars->as<Reference>() != nullptr;
  if (end <= start || list == node.inputs.end() || has_tensor_of_scalars) return {std::move(node)};
  const Plain plain = plain_form_of(node.target.substr(start, end - start - (is_in_place ? 1 : 0)));
  const auto results = leaves_of(node.outputs);
  ExportedNode each = node;
  each.target = fmt::format("{}{}{}.{}", space, plain.name, is_in_place ? "_" : "",
                            is_in_place && plain.name == "pow" ? "Tensor" : plain.overload);
  for (std::string& name : each.input_names) {
    if (name == "other" || name == "scalar" || name == "scalars" || name == "tensors1") name = plain.second;
    if (name == "weights") name = "weight";
  }
  each.inputs.clear(), each.outputs.clear();
  std::vector<ExportedNode> nodes(list->as<Arguments>()->size(), each);
  for (size_t item = 0; item < nodes.size(); ++item) {
    for (const Argument& input : node.inputs) {
      const auto* items = input.as<Arguments>();
      if (items != nullptr && items->size() != nodes.size())
        throw UserError("{}: its lists differ in length", node.target);
      nodes[item].inputs.push_back(items != nullptr ? (*items)[item] : input);
    }
    if (item < results.size() && results[item]->as<Reference>() != nullptr)
      nodes[item].outputs = {*results[item]};
  }
  return nodes;
}

}  // namespace ingot::pt2
