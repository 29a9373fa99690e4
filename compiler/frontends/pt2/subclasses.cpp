#include "compiler/frontends/pt2/subclasses.h"

#include <algorithm>
#include <utility>

#include "compiler/frontends/pt2/origin.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

struct Subclass {
  Wrapper wrapper;
  Role role;
  TensorMeta meta;

  bool is(std::string_view name) const {
    return wrapper.type.starts_with("torchao.") && wrapper.type.substr(wrapper.type.rfind('.') + 1) == name;
  }
  const Pickled* find(std::string_view field) const { return wrapper.fields->find(field); }
};

const Pickled& required(const Pickled* dict, std::string_view field) {
  const Pickled* found = dict == nullptr ? nullptr : dict->find(field);
  if (found == nullptr) throw UserError("it lacks the field '{}'", field);
  return *found;
}

TensorMeta meta_of(const StoredTensor& tensor, const std::string& device) {
  const auto recorded = [](const std::vector<int64_t>& numbers) {
    std::vector<Recorded> all;
    all.reserve(numbers.size());
    for (const int64_t number : numbers) all.push_back({"", number});
    return all;
  };
  tensor.layout.validate();
  return {name_of(tensor.dtype),
          recorded(tensor.layout.sizes),
          recorded(tensor.layout.strides),
          {"", tensor.layout.offset},
          device};
}

class Flattener {
 public:
  Flattener(ExportedProgram& program, Archive& archive) : program_(program), archive_(archive) {}

  void run() {
    for (size_t i = 0; i < program_.input_roles.size(); ++i) {
      Role& role = program_.input_roles[i];
      const TensorMeta* meta = program_.graph.meta_of(program_.graph.inputs[i]);
      if (role.kind != Role::Kind::weight || meta == nullptr) continue;
      if (const auto wrapper = archive_.wrapper(role.target)) {
        subclasses_.emplace(program_.graph.inputs[i].as<Reference>()->name, Subclass{*wrapper, role, *meta});
        role.is_in_state_dict = false;  // Its fields are.
      }
    }
    if (!subclasses_.empty()) rewrite_nodes();
  }

 private:
  void rewrite_nodes() {
    for (ExportedNode& node : std::exchange(program_.graph.nodes, {})) {
      const size_t position = node.target == "torch.ops.aten.linear.default" ? 1 : 0;
      const Subclass* subclass = position < node.inputs.size() ? subclass_of(node.inputs[position]) : nullptr;
      try {
        if (subclass != nullptr) rewrite(node, *subclass);
      } catch (const UserError& error) {
        throw UserError("cannot read the weight '{}', a {}: {}", printable(subclass->role.target),
                        printable(subclass->wrapper.type), error.what());
      }
      program_.graph.nodes.push_back(std::move(node));
    }
  }

  const Subclass* subclass_of(const Argument& argument) const {
    const auto* reference = argument.as<Reference>();
    const auto found = reference == nullptr ? subclasses_.end() : subclasses_.find(reference->name);
    return found == subclasses_.end() ? nullptr : &found->second;
  }

  void rewrite(ExportedNode& node, const Subclass& subclass) {
    const std::string_view name = operator_name(node);
    if (name == "export.access_subclass_inner_tensor.default") {
      read_field(node, subclass);
    } else if (name == "aten.embedding.default" && subclass.is("Int8Tensor")) {
      node.inputs[0] = dequantised_int8(node, subclass);
    } else if (name == "aten.linear.default" && (subclass.is("MXTensor") || subclass.is("NVFP4Tensor"))) {
      if (const Pickled* recipe = subclass.find("act_quant_kwargs")) {
        if (!subclass.is("MXTensor"))
          throw UserError("its recipe quantises activations, which is not supported");
        node.inputs[0] = microscaled_activations(node, recipe->state);
      }
      node.inputs[1] = dequantised_microscaled(node, subclass);
    }
  }

  void read_field(ExportedNode& node, const Subclass& subclass) {
    const auto* name = node.inputs.size() == 2 ? node.inputs[1].as<std::string>() : nullptr;
    const TensorMeta* result = node.outputs.size() == 1 ? program_.graph.meta_of(node.outputs[0]) : nullptr;
    if (name == nullptr || result == nullptr) throw UserError("the program reads a field that has no name");
    const Role role = role_of(subclass, *name);
    if (const auto inner = archive_.wrapper(role.target)) {
      subclasses_.emplace(node.outputs[0].as<Reference>()->name, Subclass{*inner, role, *result});
    } else {
      node.inputs[0] = field(subclass, *name);
    }
    node.target = "torch.ops.aten.alias.default";
    node.inputs.resize(1);
    node.input_names = {"self"};
  }

  static Role role_of(const Subclass& subclass, std::string_view field) {
    return {Role::Kind::weight, Archive::field_name(subclass.role.target, field),
            subclass.role.is_in_state_dict};
  }

  Argument field(const Subclass& subclass, std::string_view name) {
    const Role role = role_of(subclass, name);
    Reference input{"field " + role.target};  // No name of the file's has a space.
    if (!program_.graph.tensors.contains(input.name)) {
      program_.graph.tensors[input.name] = meta_of(archive_.weight(role.target), subclass.meta.device);
      program_.graph.inputs.emplace_back(input);
      program_.input_roles.push_back(role);
    }
    return input;
  }

  Argument optional_field(const Subclass& subclass, std::string_view name) {
    return subclass.find(name) == nullptr ? Argument() : field(subclass, name);
  }

  Argument insert_before(const ExportedNode& node, std::string_view target,
                         const std::map<std::string, Argument>& inputs, TensorMeta result) {
    Reference output{fmt::format("inserted {}", program_.graph.nodes.size())};
    program_.graph.tensors[output.name] = std::move(result);
    ExportedNode& inserted = program_.graph.nodes.emplace_back(ExportedNode{
        fmt::format("torch.ops.{}.default", target), {}, {}, {output}, node.stack_trace, node.module_stack});
    for (const auto& [name, input] : inputs) {
      inserted.input_names.push_back(name);
      inserted.inputs.push_back(input);
    }
    return output;
  }

  Argument dequantised_int8(const ExportedNode& node, const Subclass& subclass) {
    Arguments block;
    for (const Pickled* size : required(subclass.wrapper.fields, "block_size").items)
      block.emplace_back(Expr(size->as_integer()));
    return insert_before(node, "torchao.dequantize_affine",
                         {{"input", field(subclass, "qdata")},
                          {"block_size", block},
                          {"scale", field(subclass, "scale")},
                          {"zero_point", optional_field(subclass, "zero_point")},
                          {"input_dtype", DType::i8},
                          {"output_dtype", subclass.meta.real_dtype()}},
                         subclass.meta);
  }

  Argument dequantised_microscaled(const ExportedNode& node, const Subclass& subclass) {
    const Pickled* elements = subclass.find("elem_dtype");
    if (elements != nullptr && !elements->text.starts_with("torch.float"))
      throw UserError("its elements are {}, which are not supported", printable(elements->text));
    const Pickled* is_swizzled = subclass.find("is_swizzled_scales");
    return insert_before(node, "ingot.dequantise_microscaled",
                         {{"elements", field(subclass, "qdata")},
                          {"scales", field(subclass, "scale")},
                          {"factor", optional_field(subclass, "per_tensor_scale")},
                          {"block", Expr(required(subclass.wrapper.fields, "block_size").as_integer())},
                          {"is_swizzled", boolean(is_swizzled != nullptr && is_swizzled->integer != 0)},
                          {"dtype", subclass.meta.real_dtype()}},
                         subclass.meta);
  }

  Argument microscaled_activations(const ExportedNode& node, const Pickled* recipe) {
    const TensorMeta* meta = program_.graph.meta_of(node.inputs[0]);
    if (meta == nullptr) throw UserError("it multiplies something other than a tensor");
    return insert_before(node, "ingot.round_to_microscaled",
                         {{"input", node.inputs[0]},
                          {"element", required(recipe, "elem_dtype").text},
                          {"block", Expr(required(recipe, "block_size").as_integer())},
                          {"scaling", required(recipe, "scaling_mode").argument(0).text}},
                         *meta);
  }

  ExportedProgram& program_;
  Archive& archive_;
  std::map<std::string, Subclass> subclasses_;  // By their names in the graph.
};

}  // namespace

void flatten_subclasses(ExportedProgram& program, Archive& archive) { Flattener(program, archive).run(); }

}  // namespace ingot::pt2
