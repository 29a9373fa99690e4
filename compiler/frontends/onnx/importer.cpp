// A model's interface: its inputs with their sizes, and its outputs.
#include "compiler/frontends/onnx/importer.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/frontends/onnx/interpreter.h"
#include "compiler/frontends/onnx/registry.h"
#include "compiler/support/files.h"
#include "compiler/support/text.h"

namespace ingot::onnx {
namespace {

using namespace std::string_view_literals;

// Finds every operator that is missing, so that one message names them all.
class Survey {
 public:
  explicit Survey(const Model& model) : model_(model) {
    for (waiting_ = {&model.graph}; !waiting_.empty();) {
      const Subgraph* graph = waiting_.back();
      waiting_.pop_back();
      for (const FileNode& node : graph->nodes) note(node);
    }
  }

  void require_supported() const {
    if (missing_.empty()) return;
    constexpr size_t most_shown = 5;
    std::string text = "these operators are not supported:";
    for (const auto& [type, nodes] : missing_) {
      std::vector<std::string> labels;
      for (size_t i = 0; i < std::min(nodes.size(), most_shown); ++i) labels.push_back(label_of(*nodes[i]));
      text += fmt::format("\n  {}, at the node{} {}", printable(type), nodes.size() > 1 ? "s" : "",
                          fmt::join(labels, ", "));
      if (nodes.size() > most_shown) text += fmt::format(" and {} more", nodes.size() - most_shown);
    }
    throw UserError("{}", text);
  }

 private:
  void note(const FileNode& node) {
    add_graphs(node.attributes);
    if (const auto found = model_.functions.find(node.type); found != model_.functions.end()) {
      if (!called_.insert(node.type).second) return;
      waiting_.push_back(&found->second.body);
      add_graphs(found->second.defaults);
    } else if (!registry().all().contains(node.type)) {
      missing_[node.type].push_back(&node);
    }
  }

  void add_graphs(const Attributes& attributes) {
    for (const auto& attribute : attributes) {
      if (attribute.second.graph != nullptr) waiting_.push_back(attribute.second.graph.get());
    }
  }

  const Model& model_;
  std::vector<const Subgraph*> waiting_;
  std::set<std::string_view> called_;
  std::map<std::string_view, std::vector<const FileNode*>> missing_;
};

// Converters write these where they know no name.
bool is_unnamed(std::string_view name) {
  return name.empty() || name == "?" || name == "None" || name == "-1";
}

bool is_word(std::string_view name) {
  const auto is_letter = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_'; };
  return std::ranges::all_of(name, is_letter) && std::isdigit(static_cast<unsigned char>(name[0])) == 0;
}

class Inputs {
 public:
  explicit Inputs(Builder& builder) : builder_(builder) {}

  Tensor declare(const Declaration& input) try {
    expect(input.is_tensor, "sequences, maps and optional values are not supported as inputs");
    const DType type = dtype_of(input.type);
    if (!input.shape) throw UserError("the file does not give its rank");
    if (input.shape->size() > limits::rank) throw UserError("it has over {} dimensions", limits::rank);
    const std::string name = printable(input.name);
    Shape shape;
    Exprs given;
    for (const Dimension& dimension : *input.shape) {
      const auto [own, size] = bind(dimension, fmt::format("{}.{}", name, shape.size()));
      given.push_back(own);
      shape.push_back(size);
    }
    builder_.set_origin(std::make_shared<const Origin>(Origin{.node = name}));
    return builder_.input(name, type, shape, given);
  } catch (const UserError& error) {
    throw UserError("input '{}': {}", printable(input.name), error.what());
  }

 private:
  // The symbol for the caller's size, and that size as shapes spell it.
  std::pair<Expr, Expr> bind(const Dimension& dimension, const std::string& place) {
    if (dimension.size > limits::elements) throw UserError("it has the impossible size {}", dimension.size);
    const bool is_named = dimension.size < 0 && !is_unnamed(dimension.name);
    const bool is_first = is_named && !named_.contains(dimension.name);
    const Expr given = symbol(is_first && is_word(dimension.name) ? std::string(dimension.name) : place,
                              DType::index, {.low = 0});
    if (is_first) named_[dimension.name] = given;
    const Expr size = is_named ? named_[dimension.name] : dimension.size < 0 ? given : Expr(dimension.size);
    if (size.is_constant()) {
      builder_.require(given == size, {place + " is {} but must be " + to_string(size), {given}});
    } else {
      builder_.require(given == size,
                       {place + " is {} but must equal " + to_string(size) + ", which is {}", {given, size}});
    }
    return {given, size};
  }

  Builder& builder_;
  std::map<std::string_view, Expr> named_;
};

Tree leaf(size_t position) { return {.kind = Tree::Kind::leaf, .position = static_cast<int>(position)}; }

std::map<std::string_view, Value> declare_inputs(const Subgraph& declared, Builder& builder) {
  std::set<std::string_view> weights;
  for (const StoredTensor& stored : declared.initializers) weights.insert(stored.name);
  Inputs inputs(builder);
  std::map<std::string_view, Value> values;
  for (const Declaration& input : declared.inputs) {
    if (weights.contains(input.name)) continue;
    builder.graph().positional.children.push_back(leaf(values.size()));
    builder.graph().argument_names.push_back(printable(input.name));
    if (!values.emplace(input.name, Value{inputs.declare(input)}).second)
      throw UserError("two inputs are called '{}'", printable(input.name));
  }
  return values;
}

void add_output(const Declaration& output, const Value& value, Graph& graph) try {
  expect(output.is_tensor, "sequences, maps and optional values are not supported as outputs");
  const Tensor x = value.tensor();
  if (output.type != 0 && dtype_of(output.type) != x.dtype())
    throw UserError("it is declared as {}, but holds {}", name_of(dtype_of(output.type)), name_of(x.dtype()));
  graph.results.children.push_back(leaf(graph.outputs.size()));
  graph.outputs.push_back({printable(output.name), x.id()});
} catch (const UserError& error) {
  throw UserError("output '{}': {}", printable(output.name), error.what());
}

}  // namespace

// A protocol buffer that starts with the small field `ir_version`, and goes on with another of a model's.
bool is_model(std::string_view file) {
  return file.size() > 2 && file[0] == '\x08' && file[1] > 0 && file[1] < 32 &&
         "\x12\x1a\x22\x28\x32\x3a\x42"sv.find(file[2]) != std::string_view::npos;
}

Graph import_model(const std::string& path, const ImportOptions& options) {
  const Bytes file = map_file(path);
  try {
    const Model model = read_model(file);
    Survey(model).require_supported();
    Graph graph;
    graph.costs = options.costs;
    Builder builder(graph);
    std::vector<GraphOutput> intermediates;
    const Values results = interpret(model, StoredTensors(path, options.data_files), builder,
                                     declare_inputs(model.graph, builder),
                                     options.returns_intermediates ? &intermediates : nullptr);
    for (size_t i = 0; i < results.size(); ++i) add_output(model.graph.outputs[i], results[i], graph);
    if (results.size() == 1) graph.results = leaf(0);
    graph.outputs.insert(graph.outputs.end(), intermediates.begin(), intermediates.end());
    return graph;
  } catch (const UserError& error) {
    throw UserError("{}: {}", path, error.what());
  }
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const auto& entry : registry().all()) names.emplace_back(entry.first);
  return names;
}

}  // namespace ingot::onnx
