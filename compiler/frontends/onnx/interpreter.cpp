#include "compiler/frontends/onnx/interpreter.h"

#include <algorithm>

#include "compiler/frontends/onnx/registry.h"
#include "compiler/support/text.h"

namespace ingot::onnx {
namespace {

struct Translation {
  const Model& model;
  Builder& builder;
  Evaluator evaluator;
  StoredTensors stored;
  std::map<const StoredTensor*, Tensor> loaded = {};
  size_t nodes_run = 0;
};

// The call of a function, or the model itself.
struct Frame {
  int64_t opset;
  BoundAttributes attributes = {};
};

// Exporters name a node by its path: "/encoder/layer.0/MatMul".
std::string module_of(const FileNode& node) {
  const size_t first = node.name.find_first_not_of('/'), last = node.name.rfind('/');
  if (last == std::string_view::npos || first > last) return "";
  std::string path = printable(node.name.substr(first, last - first));
  std::ranges::replace(path, '/', '.');
  return path;
}

std::shared_ptr<const Origin> origin_of(const FileNode& node) {
  std::string operation = node.type.substr(node.type.rfind('.') + 1);
  for (char& letter : operation) {
    const auto byte = static_cast<unsigned char>(letter);
    letter = std::isalnum(byte) != 0 ? static_cast<char>(std::tolower(byte)) : '_';
  }
  return std::make_shared<const Origin>(
      operation, fmt::format("{} node {}", printable(node.type), label_of(node)), module_of(node),
      printable(node.outputs.empty() ? node.name : node.outputs[0]));
}

class Scope final : public Environment {
 public:
  Scope(Translation& translation, const Frame& frame, const Scope* outer, int depth)
      : translation_(translation), frame_(frame), outer_(outer), depth_(depth) {
    if (depth > limits::depth)
      throw UserError("functions and subgraphs are nested over {} deep", limits::depth);
  }

  Builder& builder() override { return translation_.builder; }
  Evaluator& evaluator() override { return translation_.evaluator; }
  int64_t opset() const override { return frame_.opset; }

  // Weights stand outside all branches and loops, where they are prepared once.
  Value load(const StoredTensor& stored) override {
    if (!translation_.loaded.contains(&stored)) {
      builder().build_into(builder().graph().body, [&] {
        translation_.loaded[&stored] = translation_.stored.load(builder(), stored);
      });
    }
    const int bits = element_of(stored.type).bits;
    return {translation_.loaded[&stored], bits < 8 ? bits : 0};
  }

  Values run(const Subgraph& graph, const Values& arguments) override {
    if (arguments.size() != graph.inputs.size())
      throw UserError("a subgraph takes {} inputs, but is given {}", graph.inputs.size(), arguments.size());
    const auto origin = builder().origin();
    Scope inner(translation_, frame_, this, depth_ + 1);
    for (size_t i = 0; i < arguments.size(); ++i) inner.define(graph.inputs[i].name, arguments[i]);
    Values results;
    evaluator().in_block([&] { results = inner.run_nodes(graph, nullptr); });
    builder().set_origin(origin);
    return results;
  }

  void define(std::string_view name, const Value& value) { values_[name] = value; }

  Values run_nodes(const Subgraph& graph, std::vector<GraphOutput>* intermediates) {
    for (const StoredTensor& stored : graph.initializers) initializers_[stored.name] = &stored;
    for (size_t number = 0; const FileNode& node : graph.nodes) {
      run_node(node);
      for (const std::string_view name : intermediates == nullptr ? Names() : node.outputs) {
        const Value value = find(name);
        if (const auto* tensor = std::get_if<Tensor>(&value.content))
          intermediates->push_back({fmt::format("{:05}//{}", number++, printable(name)), tensor->id()});
      }
    }
    Values results;
    for (const Declaration& output : graph.outputs) results.push_back(find(output.name));
    return results;
  }

 private:
  Value find(std::string_view name) {
    if (name.empty()) return {};
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      if (const auto found = scope->values_.find(name); found != scope->values_.end()) return found->second;
      if (const auto found = scope->initializers_.find(name); found != scope->initializers_.end())
        return load(*found->second);
    }
    throw UserError("nothing before it defines '{}'", printable(name));
  }

  BoundAttributes attributes_of(const FileNode& node) const {
    BoundAttributes bound;
    for (const auto& [name, attribute] : node.attributes) {
      if (attribute.reference.empty()) {
        bound[name] = &attribute;
      } else if (frame_.attributes.contains(attribute.reference)) {
        bound[name] = frame_.attributes.at(attribute.reference);
      }
    }
    return bound;
  }

  Values call_function(const Function& function, const FileNode& node, const Values& inputs) {
    expect(inputs.size() <= function.body.inputs.size(), "it has more inputs than its function");
    Frame frame{function.opset == 0 ? frame_.opset : function.opset, attributes_of(node)};
    for (const auto& [name, attribute] : function.defaults) frame.attributes.emplace(name, &attribute);
    Scope inner(translation_, frame, nullptr, depth_ + 1);
    for (size_t i = 0; i < function.body.inputs.size(); ++i)
      inner.define(function.body.inputs[i].name, i < inputs.size() ? inputs[i] : Value());
    return inner.run_nodes(function.body, nullptr);
  }

  Values results_of(const FileNode& node) {
    Values inputs;
    for (const std::string_view name : node.inputs) inputs.push_back(find(name));
    const auto& functions = translation_.model.functions;
    if (const auto found = functions.find(node.type); found != functions.end())
      return call_function(found->second, node, inputs);
    expect(!node.domain.empty() || opset() != 0, "the file does not say which opset it uses");
    const Call call(*this, node, inputs, attributes_of(node));
    Values results = registry().all().at(node.type)(call);
    call.require_all_read();
    return results;
  }

  // A single known number becomes a literal, which frees it from the nodes that made it.
  Value settled(Value value) {
    auto* x = std::get_if<Tensor>(&value.content);
    if (x == nullptr) return value;
    if (x->shape().size() > limits::rank) throw UserError("its result has over {} dimensions", limits::rank);
    const auto elements = is_float(x->dtype()) && !x->numel().is(1) ? std::nullopt : evaluator().known(*x);
    if (elements && elements->size() == 1) *x = full(builder(), x->shape(), elements->front());
    return value;
  }

  void run_node(const FileNode& node) {
    const auto origin = origin_of(node);
    builder().set_origin(origin);
    try {
      if (++translation_.nodes_run > limits::nodes)
        throw UserError("the model has over {} nodes", limits::nodes);
      const Values results = results_of(node);
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        if (node.outputs[i].empty()) continue;
        if (i >= results.size()) throw UserError("output {} is not supported", i);
        define(node.outputs[i], settled(results[i]));
      }
    } catch (const UserError& error) {
      throw UserError("{}: {}", origin->source, error.what());
    }
  }

  Translation& translation_;
  const Frame& frame_;
  const Scope* outer_;
  int depth_;
  std::map<std::string_view, Value> values_;
  std::map<std::string_view, const StoredTensor*> initializers_;
};

}  // namespace

std::string label_of(const FileNode& node) {
  if (node.name.empty() && !node.outputs.empty()) return fmt::format("for '{}'", printable(node.outputs[0]));
  return fmt::format("'{}'", printable(node.name));
}

Values interpret(const Model& model, StoredTensors stored, Builder& builder,
                 const std::map<std::string_view, Value>& inputs, std::vector<GraphOutput>* intermediates) {
  Translation translation{model, builder, Evaluator(builder), std::move(stored)};
  const Frame frame{model.opset};
  Scope scope(translation, frame, nullptr, 0);
  for (const auto& [name, value] : inputs) scope.define(name, value);
  return scope.run_nodes(model.graph, intermediates);
}

}  // namespace ingot::onnx
