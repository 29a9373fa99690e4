// Small questions about an exported program's parts.
#include "compiler/frontends/pt2/file/exported.h"

#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

void collect_leaves(const Argument& argument, std::vector<const Argument*>& leaves) {
  const auto* list = argument.as<Arguments>();
  if (list == nullptr) return leaves.push_back(&argument);
  for (const Argument& item : *list) collect_leaves(item, leaves);
}

int64_t constant_of(const Recorded& recorded) {
  const auto value = recorded.example.is_null() ? std::nullopt : recorded.example.as_int();
  if (!value) throw UserError("its sizes are not constant");
  return *value;
}

}  // namespace

std::vector<const Argument*> leaves_of(const Argument& argument) {
  std::vector<const Argument*> leaves;
  collect_leaves(argument, leaves);
  return leaves;
}

std::vector<const Argument*> leaves_of(const Arguments& arguments) {
  std::vector<const Argument*> leaves;
  for (const Argument& argument : arguments) collect_leaves(argument, leaves);
  return leaves;
}

DType TensorMeta::known_dtype() const {
  if (const auto type = dtype_named(dtype)) return *type;
  throw UserError("tensors of type {} are not supported", dtype);
}

DType TensorMeta::supported_dtype() const {
  if (!is_strided) throw UserError("sparse and mkldnn tensors are not supported here");
  return known_dtype();
}

DType TensorMeta::real_dtype() const {
  if (is_complex()) throw UserError("complex tensors are not supported here");
  return supported_dtype();
}

StridedLayout TensorMeta::static_layout() const {
  StridedLayout layout{.sizes = {}, .strides = {}, .offset = constant_of(offset)};
  for (const Recorded& size : sizes) layout.sizes.push_back(constant_of(size));
  for (const Recorded& stride : strides) layout.strides.push_back(constant_of(stride));
  return layout;
}

const Argument* ExportedNode::input(std::string_view name) const {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (input_names[i] == name) return &inputs[i];
  }
  return nullptr;
}

const TensorMeta* ExportedGraph::meta_of(const Argument& argument) const {
  const auto* reference = argument.as<Reference>();
  const auto found = reference == nullptr ? tensors.end() : tensors.find(reference->name);
  return found == tensors.end() ? nullptr : &found->second;
}

size_t TreeSpec::leaf_count() const {
  size_t count = kind == Tree::Kind::leaf ? 1 : 0;
  for (const TreeSpec& child : children) count += child.leaf_count();
  return count;
}

std::vector<const Argument*> ExportedProgram::user_inputs() const {
  std::vector<const Argument*> inputs;
  for (size_t i = 0; i < input_roles.size(); ++i) {
    if (input_roles[i].kind == Role::Kind::user) inputs.push_back(&graph.inputs[i]);
  }
  return inputs;
}

}  // namespace ingot::pt2
