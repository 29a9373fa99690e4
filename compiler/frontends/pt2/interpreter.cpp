// Binds a node's arguments, calls its operator, and holds the results against what the file recorded.
#include "compiler/frontends/pt2/interpreter.h"

#include <algorithm>

#include "compiler/frontends/aten/complex/forms.h"
#include "compiler/frontends/aten/sparse.h"
#include "compiler/frontends/pt2/origin.h"
#include "compiler/frontends/pt2/sizes/avoided_copies.h"
#include "compiler/graph/compose.h"
#include "compiler/support/error.h"

namespace ingot::pt2 {
namespace {

using aten::Value;
using Values = std::vector<Value>;
using NamedValues = std::map<std::string, Value, std::less<>>;

// An error that already names its node, which the nodes around it leave alone.
class NodeError : public UserError {
 public:
  using UserError::UserError;
};

bool is_complex(const TensorMeta* meta) { return meta != nullptr && meta->is_complex(); }

Values values_of(const Axes& axes) {
  const Exprs numbers(axes.begin(), axes.end());
  return {numbers.begin(), numbers.end()};
}

void flatten(const Value& value, Values& leaves) {
  const auto* list = value.as<Values>();
  if (list == nullptr) return leaves.push_back(value);
  for (const Value& item : *list) flatten(item, leaves);
}

NamedValues with_defaults(const aten::Operator& op, NamedValues values) {
  for (const aten::Parameter& parameter : op.parameters) {
    if (values.contains(parameter.name)) continue;
    if (!parameter.default_value) throw UserError("argument '{}' is missing", parameter.name);
    values.emplace(parameter.name, *parameter.default_value);
  }
  return values;
}

bool has_parameter(const aten::Operator& op, std::string_view name) {
  return std::ranges::find(op.parameters, name, &aten::Parameter::name) != op.parameters.end();
}

// The arguments with which `as_strided` and its kin see a tensor's storage: see aten/strided.cpp.
void describe_storage(const Storage& storage, const Symbols& symbols, NamedValues& values) {
  if (is_complex(storage.meta)) throw UserError("the storage of a complex tensor is not supported");
  Axes order = identity_order(storage.base.rank());
  Values strides;
  Expr start = 0;
  if (const TensorMeta* meta = storage.meta; meta != nullptr && meta->strides.size() == order.size()) {
    // The strides of a sliced example have symbols that no size has.
    const auto value_of = [&](const Recorded& recorded) {
      const Expr value = symbols.evaluate(recorded);
      if (value.is_null() && recorded.example.is_null())
        throw UserError("its input's strides depend on data");
      return value.is_null() ? cast(recorded.example, DType::index) : value;
    };
    const StridedLayout layout = example_layout(*meta);
    std::ranges::sort(order, {}, [&](int axis) { return std::pair(-layout.strides[axis], axis); });
    StridedLayout sorted;
    for (const int axis : order) {
      sorted.sizes.push_back(layout.sizes[axis]);
      sorted.strides.push_back(layout.strides[axis]);
    }
    sorted.validate();
    if (!sorted.is_row_major()) {
      for (const Recorded& stride : meta->strides) strides.emplace_back(value_of(stride));
    }
    start = value_of(meta->offset);
  }
  values["storage"] = storage.base;
  values["storage_order"] = values_of(order);
  values["storage_strides"] = strides;
  values["storage_start"] = start;
}

// Leaves out what cannot be evaluated.
void describe_view(const TensorMeta* meta, const Symbols& symbols, NamedValues& values) {
  if (meta == nullptr) return;
  if (const Expr offset = symbols.evaluate(meta->offset); !offset.is_null())
    values["recorded_offset"] = offset;
  Values strides;
  for (const Recorded& recorded : meta->strides) {
    const Expr stride = symbols.evaluate(recorded);
    if (stride.is_null()) return;
    strides.emplace_back(stride);
  }
  values["recorded_strides"] = strides;
}

void postpone_squeeze(const ExportedNode& node, const aten::Call& call, SqueezedAxes& squeezed,
                      NamedValues& values) {
  const auto* complex = call["self"].as<aten::Complex>();
  const Tensor x =
      complex != nullptr ? pick(complex->pairs, complex->pairs.rank() - 1, 0) : call.tensor("self");
  const Axes axes =
      squeezed.postpone(node, x, call.has("dim") ? call.axes("dim", x.rank()) : identity_order(x.rank()));
  values["dim"] = values_of(axes);
}

// Autocast's conversions are not in the graph, but the type that they lead to is.
void autocast(Value& value, DType type) {
  if (auto* list = std::get_if<Values>(&value)) {
    for (Value& item : *list) autocast(item, type);
  }
  const Tensor* tensor = value.as<Tensor>();
  if (tensor == nullptr || compute_type(tensor->dtype()) != DType::f32) return;
  // A rank-0 operand does not decide a result's type, so it says nothing of a conversion down.
  if (tensor->rank() > 0 || type == DType::f32) value = cast(*tensor, type);
}

void autocast(const aten::Operator& op, const TensorMeta* result, NamedValues& values) {
  const auto type = result == nullptr ? std::nullopt : dtype_named(result->dtype);
  if (!type || compute_type(*type) != DType::f32) return;
  if (std::ranges::any_of(op.parameters, &aten::Parameter::is_written)) return;
  // Normalisations take float32 weights beside a 16-bit input, as they are.
  if (is_half(*type) && op.name.find("_norm") != std::string::npos) return;
  for (auto& entry : values) autocast(entry.second, *type);
}

std::string describe(std::string_view dtype, const Exprs& sizes) {
  std::string text;
  for (const Expr size : sizes) text += (text.empty() ? "" : ", ") + (size.is_null() ? "?" : to_string(size));
  return fmt::format("{}[{}]", dtype, text);
}

// A tensor with the shape that `meta` describes.
Tensor outer_part(Tensor held, const TensorMeta* meta) {
  if (!is_complex(meta)) return held;
  if (held.rank() == 0 || !held.size(-1).is(2)) throw UserError("complex tensors are not supported here");
  return pick(held, held.rank() - 1, 0);
}

// Complex results become what an alias holds.
void unwrap_complex(const ExportedGraph& graph, const std::vector<const Argument*>& targets,
                    std::span<Value> values) {
  for (size_t i = 0; i < values.size(); ++i) {
    const auto* complex = values[i].as<aten::Complex>();
    const TensorMeta* meta = i < targets.size() ? graph.meta_of(*targets[i]) : nullptr;
    if (meta != nullptr && !values[i].is_none() && meta->is_complex() != (complex != nullptr))
      throw UserError("this form is not supported for complex tensors");
    if (complex != nullptr) values[i] = Tensor(complex->pairs);
  }
}

// The operator's function for the kinds of tensor that the node has.
aten::Function function_for(const ExportedGraph& graph, const ExportedNode& node, const aten::Operator& op) {
  bool has_sparse = false, has_complex = false;
  for (const Argument* input : leaves_of(node.inputs)) {
    const TensorMeta* meta = graph.meta_of(*input);
    has_sparse = has_sparse || (meta != nullptr && !meta->is_strided);
    has_complex = has_complex || is_complex(meta) || input->as<std::complex<double>>() != nullptr ||
                  (input->as<DType>() != nullptr && ingot::is_complex(*input->as<DType>()));
  }
  auto results = written_by(node, op);
  if (results.empty()) results = leaves_of(node.outputs);
  const TensorMeta* result = results.empty() ? nullptr : graph.meta_of(*results[0]);
  if (has_sparse || (result != nullptr && !result->is_strided)) {
    if (has_complex) throw UserError("sparse tensors cannot be complex");
    return aten::sparse_form(op, [&](std::string_view name) {
      const TensorMeta* meta = node.input(name) == nullptr ? nullptr : graph.meta_of(*node.input(name));
      return meta != nullptr && !meta->is_strided;
    });
  }
  if (!has_complex) return op.function;
  return aten::complex_form(op, result == nullptr ? std::nullopt : std::optional(result->known_dtype()));
}

bool is_misrecorded_state(const ExportedNode& node, const TensorMeta& meta, Tensor result) {
  return node.target == "torch.ops.aten.lstm.input" && std::ssize(meta.sizes) == result.rank() + 1;
}

}  // namespace

Slots Interpreter::run(const Slots& inputs) {
  if (inputs.size() != graph_.inputs.size()) {
    throw UserError("a subgraph takes {} operands but is given {}", graph_.inputs.size(), inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const auto* input = graph_.inputs[i].as<Reference>()) slots_[input->name] = inputs[i];
  }
  const auto origin = builder_.origin();
  for (const ExportedNode* node : survey_.of(graph_).live_nodes) run_node(*node);
  builder_.set_origin(origin);
  Slots outputs;
  for (const Argument* output : leaves_of(graph_.outputs)) {
    squeezed_axes_.require_rank(*output);
    outputs.push_back(slot_of(*output));
  }
  return outputs;
}

Slots Interpreter::run_subgraph(const ExportedGraph& graph, const Slots& inputs,
                                std::optional<bool> is_autocast) const {
  return Interpreter(graph, survey_, builder_, symbols_, short_sizes_, is_autocast.value_or(is_autocast_))
      .run(inputs);
}

Slot Interpreter::slot_of(const Argument& argument) const {
  if (const auto* number = argument.as<Expr>()) return *number;
  const auto* reference = argument.as<Reference>();
  if (reference == nullptr) return {};
  const auto found = slots_.find(reference->name);
  if (found == slots_.end()) throw UserError("'{}' is used before it is defined", reference->name);
  return found->second;
}

Alias Interpreter::alias_of(const Argument& argument) const {
  const Slot slot = slot_of(argument);
  if (const auto* alias = std::get_if<Alias>(&slot)) return *alias;
  throw UserError("a tensor is expected");
}

Value Interpreter::value_of(const Argument& argument) const {
  if (const auto* list = argument.as<Arguments>()) {
    Values items;
    for (const Argument& item : *list) items.push_back(value_of(item));
    return items;
  }
  if (const auto* type = argument.as<DType>()) return *type;
  if (const auto* number = argument.as<std::complex<double>>()) return *number;
  if (const auto* text = argument.as<std::string>()) return printable(*text);
  if (const auto* unsupported = argument.as<Unsupported>())
    throw UserError("{} is not supported", unsupported->what);
  const Slot slot = slot_of(argument);
  if (const auto* alias = std::get_if<Alias>(&slot)) {
    if (!is_complex(graph_.meta_of(argument))) return alias->read();
    outer_part(alias->read(), graph_.meta_of(argument));
    return aten::Complex{alias->read()};
  }
  if (const auto* number = std::get_if<Expr>(&slot)) return *number;
  return {};
}

void Interpreter::run_node(const ExportedNode& node) {
  const auto origin = origin_of(node);
  builder_.set_origin(origin);
  try {
    squeezed_axes_.pass_through(graph_, node);
    bind_results(node, results_of(node));
  } catch (const NodeError&) {
    throw;
  } catch (const UserError& error) {
    throw NodeError("{}: {}{}", operator_name(node), error.what(),
                    origin->source.empty() ? "" : "\n  at " + origin->source);
  }
}

Slots Interpreter::results_of(const ExportedNode& node) {
  const Target& target = survey_.target_of(node);
  if (const auto* op = std::get_if<aten::Operator>(&target)) return call_operator(node, *op);
  if (const auto* control = std::get_if<Control>(&target)) return run_control(*control, node, *this);
  if (const auto* step = std::get_if<VmapStep>(&target)) return run_vmap_step(node, *step);
  if (const auto* custom = std::get_if<CustomOperator>(&target))
    return call_custom_operator(*custom, node, *this);
  return {call_number_function(node, std::get<NumberFunction>(target))};
}

Slots Interpreter::run_vmap_step(const ExportedNode& node, VmapStep step) {
  NamedValues arguments{{"0", {}}, {"1", {}}, {"2", {}}, {"3", {}}};
  for (size_t i = 0; i < node.inputs.size(); ++i) arguments[std::to_string(i)] = value_of(node.inputs[i]);
  return vmap_.run(step, aten::Call(builder_, std::move(arguments)),
                   node.outputs.empty() ? nullptr : graph_.meta_of(node.outputs[0]));
}

Expr Interpreter::call_number_function(const ExportedNode& node, const NumberFunction& function) {
  Exprs numbers;
  for (const Argument& input : node.inputs) {
    const Value value = value_of(input);
    if (value.as<Expr>() == nullptr) throw UserError("its operands must be numbers");
    numbers.push_back(*value.as<Expr>());
  }
  return call_python(function.name, numbers, guards_in(builder_));
}

Slots Interpreter::call_operator(const ExportedNode& node, const aten::Operator& op) {
  const auto outputs = leaves_of(node.outputs);
  NamedValues arguments;
  for (size_t i = 0; i < op.parameters.size(); ++i) {
    if (const Argument* argument = argument_for(node, op, i))
      arguments[op.parameters[i].name] = value_of(*argument);
  }
  for (const std::string& name : node.input_names) {
    if (name != "self" && !has_parameter(op, name)) throw UserError("argument '{}' is not supported", name);
  }
  if (const Argument* self = node.input("self"); self != nullptr && has_parameter(op, "storage")) {
    describe_storage(alias_of(*self).storage(), symbols_, arguments);
    describe_view(graph_.meta_of(*self), symbols_, arguments);
  } else if (is_autocast_ && !outputs.empty() && !may_alias(graph_, node, op)) {
    autocast(op, graph_.meta_of(*outputs[0]), arguments);
  }
  arguments = with_defaults(op, std::move(arguments));
  if (op.name.starts_with("squeeze."))
    postpone_squeeze(node, aten::Call(builder_, arguments), squeezed_axes_, arguments);
  const aten::Call call(builder_, std::move(arguments));
  if (op.name == "_assert_scalar.default" &&
      short_sizes_.only_bounds_counts(builder_, cast(call.scalar("self"), DType::boolean))) {
    return {};
  }
  Values values;
  flatten(function_for(graph_, node, op)(call), values);
  const auto written = written_by(node, op);
  const size_t first_written = values.size() - std::min(written.size(), values.size());
  unwrap_complex(graph_, outputs, std::span(values).first(first_written));
  unwrap_complex(graph_, written, std::span(values).subspan(first_written));
  if (op.name == "torchvision::nms.default") short_sizes_.note_count(values.at(0).as<Tensor>()->size(0));
  for (const auto& [name, value] : call.writes()) alias_of(*node.input(name)).write(value);
  return written.empty() ? pure_results(node, op, values) : write_results(node, op, values);
}

Slots Interpreter::pure_results(const ExportedNode& node, const aten::Operator& op,
                                const Values& values) const {
  const auto outputs = leaves_of(node.outputs);
  Slots results;
  for (size_t i = 0; i < std::min(values.size(), outputs.size()); ++i) {
    const Tensor* tensor = values[i].as<Tensor>();
    if (tensor == nullptr) {
      results.push_back(values[i].as<Expr>() == nullptr ? Slot() : Slot(*values[i].as<Expr>()));
    } else if (const Argument* input = aliased_by(graph_, node, op, i, *outputs[i])) {
      results.emplace_back(alias_of(*input).view(*tensor));
    } else {
      results.emplace_back(new_storage(node, op, *tensor, *outputs[i]));
    }
  }
  return results;
}

Alias Interpreter::new_storage(const ExportedNode& node, const aten::Operator& op, Tensor value,
                               const Argument& output) const {
  Alias result(value, graph_.meta_of(output));
  const Argument* self = node.input("self");
  if (self == nullptr || !may_copy(op.name) || !copies_for_layout(graph_, node, *self, output)) return result;
  const Alias operand = alias_of(*self);
  const TensorMeta *from = graph_.meta_of(*self), *to = graph_.meta_of(output);
  result.twin_with(operand, is_copy_avoided(op.name, outer_part(operand.read(), from), *from,
                                            outer_part(value, to), *to, symbols_));
  return result;
}

// The last values are those of the written arguments. If there are others, those are the results.
Slots Interpreter::write_results(const ExportedNode& node, const aten::Operator& op, const Values& values) {
  const auto written = written_by(node, op);
  const auto outputs = leaves_of(node.outputs);
  const auto is_tensor = [](const Value& value) { return value.as<Tensor>() != nullptr; };
  if (values.size() < written.size() || !std::ranges::all_of(values, is_tensor)) {
    throw UserError("this form of the operator is not supported");
  }
  const auto fresh = [&](size_t i, Tensor value) {
    return Alias(value, i < outputs.size() ? graph_.meta_of(*outputs[i]) : nullptr);
  };
  const size_t other_count = values.size() - written.size();
  Slots results;
  for (size_t i = 0; i < other_count; ++i) results.emplace_back(fresh(i, *values[i].as<Tensor>()));
  for (size_t i = 0; i < written.size(); ++i) {
    const Alias target = alias_of(*written[i]);
    const Tensor value = *values[other_count + i].as<Tensor>();
    // Eager gives an empty `out` argument new memory of the result's size.
    const bool is_resized = written[i] == node.input("out") && target.read().numel().is(0);
    if (!is_resized) target.write(value);
    results.emplace_back(is_resized ? fresh(i, cast(value, target.read().dtype())) : target);
  }
  return results;
}

void Interpreter::bind_results(const ExportedNode& node, const Slots& results) {
  const auto outputs = leaves_of(node.outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto* output = outputs[i]->as<Reference>();
    if (output == nullptr || !survey_.of(graph_).used_names.contains(output->name)) continue;
    const Slot result = i < results.size() ? results[i] : Slot();
    const TensorMeta* meta = graph_.meta_of(*outputs[i]);
    if (const auto* alias = std::get_if<Alias>(&result); alias != nullptr && meta != nullptr) {
      if (node.target == "torch.ops.aten._pack_padded_sequence.default" && i == 1) {
        check_result(*meta,
                     cast(alias->read(), meta->real_dtype()));  // Export gives the counts the data's type.
      } else if (!is_misrecorded_state(node, *meta, alias->read())) {
        check_result(*meta, outer_part(alias->read(), meta));
      } else if (survey_.of(graph_).operand_names.contains(output->name)) {
        throw UserError(
            "this PyTorch traced the LSTM's final state with an axis too many, so what the model does with "
            "it is not to be trusted. Export with PyTorch 2.13 or later");
      }
      if (noted_ != nullptr) {
        noted_->push_back(
            {fmt::format("{:05}/{}/{}", noted_->size(), builder_.origin()->module, printable(output->name)),
             alias->read().id()});
      }
    } else if (const auto* number = std::get_if<Expr>(&result); number != nullptr && meta == nullptr) {
      if (const auto found = graph_.numbers.find(output->name); found != graph_.numbers.end())
        symbols_.learn(found->second, *number);
    } else {
      throw UserError("result {} is used, and is not supported", i);
    }
    slots_[output->name] = result;
  }
}

void Interpreter::check_result(const TensorMeta& meta, Tensor result) {
  Exprs ours;
  Exprs theirs;
  for (const Expr size : result.shape()) ours.push_back(at_example(size));
  for (const Recorded& size : meta.sizes) theirs.push_back(size.example);
  const auto agree = [](Expr a, Expr b) { return a.is_null() || b.is_null() || same(a, b); };
  if (result.dtype() != part_type(meta.known_dtype()) || !std::ranges::equal(ours, theirs, agree)) {
    throw UserError("ingot's result would be {}, but the file records {}",
                    describe(name_of(result.dtype()), ours), describe(meta.dtype, theirs));
  }
  for (size_t i = 0; i < meta.sizes.size(); ++i) {
    symbols_.learn(meta.sizes[i], result.shape()[i]);
    short_sizes_.guard(builder_, meta.sizes[i], result.shape()[i]);
  }
}

}  // namespace ingot::pt2
