// The JSON that describes a library to its hosts. docs/c-abi.md has the format.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "compiler/driver/library.h"
#include "compiler/schedule/memory.h"
#include "kernels/states.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

Json example_of(Expr size) {
  const Expr example = at_example(size);
  return example.is_null() ? Json() : Json(example.as_int().value_or(0));
}

Json shape_json(const Shape& shape, const Program& program) {
  Json sizes = Json::array();
  for (const Expr size : shape) {
    const auto fixed = size.as_int();
    sizes.push_back(fixed ? Json(*fixed) : is_known_on_entry(program, size) ? Json(to_string(size)) : Json());
  }
  return sizes;
}

Json leaf_json(const std::string& name, DType type, Json shape, bool is_scalar, bool is_mutated) {
  const char* number = is_float(type) ? "float" : is_integer(type) ? "int" : "bool";
  return {{"name", name},
          {"kind", is_scalar ? number : "tensor"},
          {"dtype", name_of(type)},
          {"shape", std::move(shape)},
          {"mutated", is_mutated}};
}

Json tree_json(const Tree& tree) {
  constexpr std::array kinds{"leaf", "constant", "tuple", "list", "dict"};
  Json json{{"kind", kinds.at(static_cast<size_t>(tree.kind))}};
  if (tree.kind == Tree::Kind::leaf) {
    json["position"] = tree.position;
  } else if (tree.kind == Tree::Kind::constant) {
    // JSON lacks the floats that Python writes as bare words.
    const bool is_word = tree.json == "NaN" || tree.json == "Infinity" || tree.json == "-Infinity";
    json["value"] = is_word ? Json() : Json::parse(tree.json);
    if (is_word) json["float"] = tree.json;
  } else {
    if (tree.kind == Tree::Kind::dict) json["keys"] = Json::array();
    for (const std::string& key : tree.keys) json["keys"].push_back(Json::parse(key));
    json["children"] = Json::array();
    for (const Tree& child : tree.children) json["children"].push_back(tree_json(child));
  }
  return json;
}

// The sizes and integer inputs that a caller chooses.
Json dimensions_json(const ScheduledEntry& entry) {
  Exprs symbols;
  for (const GraphInput& input : entry.graph.inputs) {
    for (size_t axis = 0; axis < input.sizes.size(); ++axis) {
      if (same(input.sizes[axis], entry.graph[input.node].shape[axis])) symbols.push_back(input.sizes[axis]);
    }
  }
  for (const Step& each : entry.program.entry) {
    if (const auto* read = each.as<step::Read>()) symbols.push_back(read->symbol);
    if (const auto* bind = each.as<prim::Bind>()) symbols.push_back(bind->symbol);
  }
  Json dimensions = Json::array();
  for (const Expr symbol : symbols) {
    if (symbol.dtype() != DType::index) continue;
    const auto [low, high] = symbol.range();
    dimensions.push_back({{"name", symbol.name()},
                          {"min", low == Interval::lowest ? Json() : Json(low)},
                          {"max", high == Interval::highest ? Json() : Json(high)},
                          {"example", example_of(symbol)}});
  }
  return dimensions;
}

Json guards_json(const Program& program) {
  Json guards = Json::array();
  const auto add = [&](const Step& each) {
    const auto* guard = each.as<prim::Guard>();
    if (guard != nullptr)
      guards.push_back({{"rule", to_string(guard->condition)}, {"source", each.origins.at(0)->source}});
  };
  for_each_step(program.entry, add);
  for_each_step(program.body, add);
  return guards;
}

Json outputs_json(const ScheduledEntry& entry) {
  Json outputs = Json::array();
  for (const GraphOutput& output : entry.graph.outputs) {
    outputs.push_back(leaf_json(output.name, codegen::type_of(output, entry.graph),
                                shape_json(codegen::shape_of(output, entry.graph), entry.program),
                                !output.scalar.is_null(), false));
  }
  return outputs;
}

bool is_mutated(const ScheduledEntry& entry, size_t input) {
  return codegen::is_mutated(entry.graph.inputs[input], entry.graph) ||
         std::ranges::any_of(entry.alternatives,
                             [&](const ScheduledEntry& each) { return is_mutated(each, input); });
}

Json entry_json(const ScheduledEntry& entry, size_t kernel_count) {
  const Graph& graph = entry.graph;
  Json inputs = Json::array();
  for (const GraphInput& input : graph.inputs) {
    const Shape shape = codegen::shape_of(input, graph);
    Json leaf = leaf_json(input.name, codegen::type_of(input, graph), shape_json(shape, entry.program),
                          input.is_scalar, is_mutated(entry, inputs.size()));
    leaf["example_shape"] = Json::array();
    for (const Expr size : shape) leaf["example_shape"].push_back(example_of(size));
    inputs.push_back(std::move(leaf));
  }
  Json alternatives = Json::array();
  for (const ScheduledEntry& each : entry.alternatives)
    alternatives.push_back({{"outputs", outputs_json(each)}, {"guards", guards_json(each.program)}});
  const std::string more = entry.program.block_count > 1 ? " + what depends on data" : "";
  return {{"name", entry.name},
          {"inputs", inputs},
          {"outputs", outputs_json(entry)},
          {"argument_names", graph.argument_names},
          {"positional", tree_json(graph.positional)},
          {"keywords", tree_json(graph.keywords)},
          {"results", tree_json(graph.results)},
          {"dimensions", dimensions_json(entry)},
          {"guards", guards_json(entry.program)},
          {"independent_rows", !entry.row_dependence},
          {"row_dependence", entry.row_dependence ? Json(*entry.row_dependence) : Json()},
          {"batches_states", !entry.batched.empty()},
          {"why_unbatched", entry.batched.empty() ? Json(entry.why_unbatched) : Json()},
          {"alternatives", alternatives},
          {"steps", steps_json(entry)},
          {"kernel_count", kernel_count},
          {"workspace", to_string(arena_bytes(entry.program)) + more}};
}

// Oldest first.
std::vector<std::string> machine_names(const Target& target) {
  std::vector<std::string> names;
  for (const Machine& machine : target.machines().all) names.insert(names.begin(), machine.name);
  return names;
}

}  // namespace

std::string signature_json(const Library& library, const Target& target, const CompileOptions& options) {
  Json state = Json::array();
  for (const codegen::StateBuffer& buffer : library.state) {
    if (buffer.name == writable_positions) continue;
    state.push_back(
        {{"name", buffer.name}, {"dtype", name_of(buffer.dtype)}, {"shape", shape_json(buffer.shape, {})}});
  }
  Json entries = Json::array();
  for (const ScheduledEntry& entry : library.entries)
    entries.push_back(entry_json(entry, target.routine_count()));
  Json external = Json::array();
  if (library.supplied.weights) {
    entries.erase(entries.size() - 1);
    for (const auto& [keys, dtype, shape] : library.supplied.weights->inputs) {
      external.push_back({{"name", keys[0]},
                          {"tied_names", std::vector(keys.begin() + 1, keys.end())},
                          {"dtype", name_of(dtype)},
                          {"shape", shape_json(shape, {})}});
    }
  }
  const Json signature{{"format", 1},
                       {"device", options.target.device},
                       {"targets", machine_names(target)},
                       {"weights_bytes", library.weights.size},
                       {"external_weights", external},
                       {"custom_operators", library.supplied.operators},
                       {"state", state},
                       {"entries", entries},
                       {"build", library.build.empty() ? Json() : Json::parse(library.build)}};
  return signature.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace ingot
