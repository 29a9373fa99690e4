// Liveness, writes and unsupported operators.
#include "compiler/frontends/pt2/survey.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/frontends/pt2/aliasing.h"
#include "compiler/frontends/pt2/convolution_layouts.h"
#include "compiler/frontends/pt2/doubtful_layouts.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/frontends/pt2/sizes/python_numbers.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

constexpr auto controls = std::to_array<std::pair<std::string_view, Control>>({
    {"higher_order.cond", Control::cond},
    {"higher_order.while_loop", Control::while_loop},
    {"higher_order.scan", Control::scan},
    {"higher_order.associative_scan", Control::associative_scan},
    {"higher_order.map_impl", Control::map},
    {"higher_order.wrap_with_set_grad_enabled", Control::region},
    {"higher_order.invoke_subgraph", Control::region},
    {"higher_order.strict_mode", Control::region},
    {"higher_order.wrap_with_autocast", Control::autocast},
});

// "mylib::shrink" for "mylib.shrink.default". Any other overload keeps its name.
std::string qualified_name(std::string_view name) {
  constexpr std::string_view plain = ".default";
  std::string qualified(name.substr(0, name.size() - (name.ends_with(plain) ? plain.size() : 0)));
  const size_t dot = qualified.find('.');
  return dot == std::string::npos ? qualified : qualified.replace(dot, 1, "::");
}

Target find_target(const ExportedNode& node, const std::vector<std::string>& custom_operators) {
  const std::string_view name = operator_name(node);
  // The importer knows which arguments of ATen's operators are written or aliased, and a host's may do
  // neither.
  if (!name.starts_with("aten.") && std::ranges::count(custom_operators, qualified_name(name)) != 0)
    return CustomOperator{qualified_name(name)};
  for (const auto& [each, control] : controls) {
    if (each == name) return control;
  }
  if (const auto step = vmap_step(name)) return *step;
  const std::string_view space = name.substr(0, name.find('.'));
  const std::string_view rest = name.substr(std::min(space.size() + 1, name.size()));
  if (name.size() == node.target.size()) {  // Not under torch.ops.
    const bool is_python = space == "_operator" || space == "math" || space == "torch" || space == "builtins";
    return is_python && is_python_function(rest) ? Target(NumberFunction{std::string(rest)}) : Target();
  }
  auto op = aten::registry().find(space == "aten" ? std::string(rest) : fmt::format("{}::{}", space, rest));
  return op ? Target(std::move(*op)) : Target();
}

template <class Visitor>
void for_each_name(const Arguments& arguments, Visitor visitor) {
  for (const Argument* leaf : leaves_of(arguments)) {
    if (const auto* reference = leaf->as<Reference>()) visitor(std::string_view(reference->name));
  }
}

// Only ATen's names tell whether an operator writes to its arguments.
bool looks_pure(const ExportedNode& node) {
  const std::string_view name = operator_name(node);
  const size_t overload = name.rfind('.');
  return name.starts_with("aten.") && name[overload - 1] != '_' &&
         name.find("out", overload) == std::string_view::npos;
}

// A custom operator that mutates is wrapped in one that names it.
std::string_view reported_name(const ExportedNode& node) {
  const bool is_wrapper =
      node.target.find("auto_functionalized") != std::string::npos && !node.inputs.empty();
  const auto* wrapped = is_wrapper ? node.inputs[0].as<Unsupported>() : nullptr;
  return wrapped != nullptr ? std::string_view(wrapped->what) : operator_name(node);
}

// The unsupported operators that PyTorch 2.13 decomposes into supported ones.
bool is_decomposed(std::string_view name) {
  constexpr std::string_view plain =
      " _pad_enum _to_cpu cudnn_batch_norm flatten_dense_tensors nuclear_norm orgqr resize_as slow_conv3d"
      " thnn_conv2d unflatten_dense_tensors ";
  constexpr std::string_view gradients_of =
      " _fused_rms_norm _prelu_kernel affine_grid_generator binary_cross_entropy cummaxmin cumprod diagonal"
      " embedding gather glu hardsigmoid hardswish huber_loss index_select log_sigmoid logit masked_select"
      " mse_loss native_batch_norm native_dropout nll_loss nll_loss2d reflection_pad1d reflection_pad2d"
      " reflection_pad3d smooth_l1_loss soft_margin_loss trace unfold value_selecting_reduction ";
  constexpr std::string_view space = "aten.", gradient = "_backward";
  if (!name.starts_with(space)) return false;
  name = name.substr(space.size(), name.rfind('.') - space.size());
  const bool is_gradient = name.ends_with(gradient);
  if (is_gradient) name.remove_suffix(gradient.size());
  return name.starts_with("_cast_") ||
         (is_gradient ? gradients_of : plain).find(fmt::format(" {} ", name)) != std::string_view::npos;
}

[[noreturn]] void refuse(const std::map<std::string, std::vector<const ExportedNode*>>& uses) {
  std::string list;
  bool may_decompose = false;
  for (const auto& [name, nodes] : uses) {
    list += "\n  " + name;
    if (nodes.size() > 1) list += fmt::format(" ({} times)", nodes.size());
    if (const std::string source = source_line(nodes[0]->stack_trace); !source.empty())
      list += " at " + source;
    if (nodes[0]->target == "torch.ops." + name && !name.starts_with("aten.") &&
        !name.starts_with("higher_order.")) {
      list += fmt::format("\n    (with --custom-op {}, the host supplies it)", qualified_name(name));
    }
    may_decompose = may_decompose || is_decomposed(name);
  }
  throw UserError(
      "the program uses {} that ingot does not support:{}\n{}`ingot ops` lists the supported operators",
      uses.size() == 1 ? "an operator" : fmt::format("{} operators", uses.size()), list,
      may_decompose ? "Saving `program.run_decompositions()` instead may replace some. " : "");
}

// PyTorch records a wrong length for packed data, and any number after it may have been derived from that.
void refuse_numbers_after_packing(const std::vector<const ExportedNode*>& nodes) {
  const auto packs = [](const ExportedNode* node) {
    return operator_name(*node) == "aten._pack_padded_sequence.default";
  };
  const auto is_doubtful = [](const Argument* leaf) {
    const auto number = leaf->as<Expr>() == nullptr ? std::nullopt : leaf->as<Expr>()->as_float();
    return number && *number != 0 && std::abs(*number) != 1;
  };
  for (auto node = std::ranges::find_if(nodes, packs); node != nodes.end(); ++node) {
    for (size_t i = 0; i < (*node)->inputs.size(); ++i) {
      if ((*node)->input_names[i].starts_with("dim") ||
          std::ranges::none_of(leaves_of((*node)->inputs[i]), is_doubtful))
        continue;
      throw UserError(
          "{}: export records a wrong length for a packed sequence, and a number here may come from that. "
          "Export with ingot.export instead\n  at {}",
          operator_name(**node), source_line((*node)->stack_trace));
    }
  }
}

// Which input of a graph each name is a view of.
class Roots {
 public:
  explicit Roots(const ExportedGraph& graph) {
    for (size_t i = 0; i < graph.inputs.size(); ++i) {
      if (const auto* input = graph.inputs[i].as<Reference>()) roots_[input->name] = i;
    }
  }

  std::optional<size_t> of(const Argument* argument) const {
    const auto* reference = argument == nullptr ? nullptr : argument->as<Reference>();
    const auto found = reference == nullptr ? roots_.end() : roots_.find(reference->name);
    return found == roots_.end() ? std::nullopt : std::optional(found->second);
  }

  void share(const Argument& result, const Argument* input) {
    const auto* reference = result.as<Reference>();
    if (const auto root = of(input); root && reference != nullptr) roots_[reference->name] = *root;
  }

 private:
  std::unordered_map<std::string_view, size_t> roots_;
};

const Argument* item_of(const std::vector<const Argument*>& list, size_t position) {
  return position < list.size() ? list[position] : nullptr;
}

}  // namespace

std::vector<const ExportedGraph*> subgraphs_of(const ExportedNode& node) {
  std::vector<const ExportedGraph*> graphs;
  for (const Argument& input : node.inputs) {
    if (const auto* graph = input.as<Subgraph>()) graphs.push_back(graph->get());
  }
  return graphs;
}

// Operands follow the last subgraph: in lists, with options between them, or else one by one.
std::vector<const Argument*> operands_of(const ExportedNode& node) {
  std::vector<const Argument*> listed;
  std::vector<const Argument*> loose;
  bool has_list = false;
  for (const Argument& input : node.inputs) {
    if (input.as<Subgraph>() != nullptr) {
      loose.clear();
    } else if (const auto* list = input.as<Arguments>()) {
      has_list = true;
      for (const Argument& item : *list) listed.push_back(&item);
    } else if (input.as<std::string>() == nullptr) {
      loose.push_back(&input);
    }
  }
  return has_list ? listed : loose;
}

Survey::Survey(const ExportedGraph& graph, std::vector<std::string> custom_operators)
    : custom_operators_(std::move(custom_operators)) {
  survey(graph);
  std::map<std::string, std::vector<const ExportedNode*>> uses;
  find_unsupported(graph, uses);
  if (!uses.empty()) refuse(uses);
  check_convolution_layouts(graph, *this);
}

void Survey::survey(const ExportedGraph& graph) {
  for (const ExportedNode& node : graph.nodes) {
    if (!targets_.contains(node.target)) targets_.emplace(node.target, find_target(node, custom_operators_));
    for (const ExportedGraph* subgraph : subgraphs_of(node)) survey(*subgraph);
  }
  GraphSurvey result;
  find_live_nodes(graph, result);
  refuse_numbers_after_packing(result.live_nodes);
  find_writes(graph, result);
  graphs_.emplace(&graph, std::move(result));
}

bool Survey::has_effect(const ExportedNode& node) const {
  // Types and ranks are fixed at compile time, and are checked for every result anyway.
  if (operator_name(node) == "aten._assert_tensor_metadata.default") return false;
  const Target& target = target_of(node);
  if (std::holds_alternative<Control>(target)) {
    return std::ranges::any_of(subgraphs_of(node),
                               [&](const ExportedGraph* graph) { return of(*graph).has_effect; });
  }
  if (!statistics_updated_by(node).empty()) return true;
  bool has_result = false;
  for_each_name(node.outputs, [&](std::string_view) { has_result = true; });
  if (const auto* op = std::get_if<aten::Operator>(&target))
    return !has_result || !written_by(node, *op).empty();
  return !has_result || (std::holds_alternative<std::monostate>(target) && !looks_pure(node));
}

void Survey::find_live_nodes(const ExportedGraph& graph, GraphSurvey& result) const {
  const auto use = [&](std::string_view name) { result.used_names.insert(name); };
  for_each_name(graph.outputs, use);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    bool is_live = has_effect(*node);
    result.has_effect = result.has_effect || is_live;
    for_each_name(node->outputs,
                  [&](std::string_view name) { is_live = is_live || result.used_names.contains(name); });
    if (!is_live) continue;
    result.live_nodes.push_back(&*node);
    for_each_name(node->inputs, use);
    for_each_name(node->inputs, [&](std::string_view name) { result.operand_names.insert(name); });
  }
  std::ranges::reverse(result.live_nodes);
}

void Survey::find_writes(const ExportedGraph& graph, GraphSurvey& result) const {
  Roots roots(graph);
  DoubtfulLayouts layouts;
  const auto write = [&](const Argument* target) {
    if (const auto root = roots.of(target)) result.written_inputs.insert(*root);
  };
  for (const ExportedNode* node : result.live_nodes) {
    const auto results = leaves_of(node->outputs);
    if (const auto* op = std::get_if<aten::Operator>(&target_of(*node))) {
      layouts.note(graph, *node, *op);
      const auto written = written_by(*node, *op);
      std::ranges::for_each(written, write);
      std::ranges::for_each(statistics_updated_by(*node), write);
      for (size_t i = 0; i < results.size(); ++i) {
        roots.share(*results[i],
                    written.empty() ? aliased_by(graph, *node, *op, i, *results[i]) : item_of(written, i));
      }
    }
    for (const ExportedGraph* subgraph : subgraphs_of(*node)) {
      const auto operands = operands_of(*node);
      for (const size_t input : of(*subgraph).written_inputs) write(item_of(operands, input));
      for (const auto [output, input] : of(*subgraph).input_behind_output) {
        if (output < results.size()) roots.share(*results[output], item_of(operands, input));
      }
    }
  }
  const auto outputs = leaves_of(graph.outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (const auto root = roots.of(outputs[i])) result.input_behind_output[i] = *root;
  }
}

void Survey::find_unsupported(const ExportedGraph& graph,
                              std::map<std::string, std::vector<const ExportedNode*>>& uses) const {
  for (const ExportedNode* node : of(graph).live_nodes) {
    if (std::holds_alternative<std::monostate>(target_of(*node)))
      uses[std::string(reported_name(*node))].push_back(node);
    for (const ExportedGraph* subgraph : subgraphs_of(*node)) find_unsupported(*subgraph, uses);
  }
}

}  // namespace ingot::pt2
